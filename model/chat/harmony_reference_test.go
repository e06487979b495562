//go:build reference

package chat

import (
	"os"
	"os/exec"
	"slices"
	"testing"
)

func TestHarmonyLive(t *testing.T) {
	python := os.Getenv("LOCKSTEP_HARMONY_PYTHON")
	if python == "" {
		t.Fatal("set LOCKSTEP_HARMONY_PYTHON to a Python that has what testdata/harmony.py needs")
	}
	dir := t.TempDir()
	command := exec.CommandContext(t.Context(), python, "testdata/harmony.py", "live", dir)
	command.Stderr = os.Stderr
	lines, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	f := mustLoad(t, dir).At(harmonyDate)
	if got, want := f.StopTokens(), []int32{200002, 200012}; !slices.Equal(got, want) {
		t.Errorf("the stop tokens are %v, want %v", got, want)
	}
	for _, c := range decodeLines[harmonyCase](t, lines) {
		t.Run(c.Name, func(t *testing.T) { c.check(t, f) })
	}
}
