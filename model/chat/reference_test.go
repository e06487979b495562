//go:build reference

package chat

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// LOCKSTEP_REFERENCE_TEMPLATES lists other templates of TRL's to check, in place of the usual ones.
func TestRealTemplatesLive(t *testing.T) {
	python := os.Getenv("LOCKSTEP_REFERENCE_PYTHON")
	if python == "" {
		t.Fatal("set LOCKSTEP_REFERENCE_PYTHON to a Python that has transformers and trl")
	}
	command := exec.CommandContext(t.Context(), python, "testdata/reference.py", "live", t.TempDir())
	command.Args = append(command.Args, strings.Fields(os.Getenv("LOCKSTEP_REFERENCE_TEMPLATES"))...)
	command.Stderr = os.Stderr
	cases, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	t.Run("Encode", func(t *testing.T) { forEachCase(t, cases, checkEncode) })
	t.Run("Supervised", func(t *testing.T) { forEachCase(t, cases, checkSupervised) })
	t.Run("Continue", func(t *testing.T) { forEachCase(t, cases, checkContinue) })
	t.Run("Tools", func(t *testing.T) {
		forEachCase(t, cases, func(t *testing.T, f *Format, c referenceCase) {
			if c.Name == "prompt" { // once for each template
				checkRollouts(t, f)
				checkResultsStayText(t, f)
			}
		})
	})
}
