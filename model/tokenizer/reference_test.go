//go:build reference

package tokenizer

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func runReference(t *testing.T, args ...string) []byte {
	t.Helper()
	python := os.Getenv("LOCKSTEP_REFERENCE_PYTHON")
	if python == "" {
		t.Fatal("set LOCKSTEP_REFERENCE_PYTHON to a Python that has transformers")
	}
	command := exec.CommandContext(t.Context(), python, append([]string{"testdata/reference.py"}, args...)...)
	command.Stderr = os.Stderr
	output, err := command.Output()
	if err != nil {
		t.Fatal(err)
	}
	return output
}

// LOCKSTEP_REFERENCE_TOKENIZER names a folder to check in place of SmolLM2's.
func TestRealTokenizerLive(t *testing.T) {
	dir := os.Getenv("LOCKSTEP_REFERENCE_TOKENIZER")
	if dir == "" {
		dir = strings.TrimSpace(string(runReference(t, "model", "HuggingFaceTB/SmolLM2-135M-Instruct")))
	}
	checkCases(t, mustLoad(t, dir), parseCases(t, runReference(t, "live", dir)))
}

func TestSmallTokenizersLive(t *testing.T) {
	for _, family := range families {
		t.Run(family, func(t *testing.T) {
			dir := "testdata/" + family
			checkCases(t, mustLoad(t, dir), parseCases(t, runReference(t, "live", dir)))
		})
	}
}

func TestEveryCodePointLive(t *testing.T) {
	var facts map[string]string
	if err := json.Unmarshal(runReference(t, "unicode"), &facts); err != nil {
		t.Fatal(err)
	}
	for _, pattern := range []string{`\p{L}+`, `\p{N}+`, `\s+`} {
		split, err := newPatternSplitter(pattern, keepMatches)
		if err != nil {
			t.Fatal(err)
		}
		var matched []rune
		split(facts["all"], func(piece string) { matched = append(matched, []rune(piece)...) })
		compareRunes(t, pattern, matched, []rune(facts[pattern]))
	}
	for pattern, kind := range map[string]class{`\p{L}+`: letter, `\p{N}+`: number, `\s+`: space} {
		scanned := slices.DeleteFunc([]rune(facts["all"]), func(r rune) bool { return classOf(r) != kind })
		compareRunes(t, "the scanners' "+pattern, scanned, []rune(facts[pattern]))
	}
	compareRunes(t, "NFC", []rune(nfcOfUnicode9(facts["marked"])), []rune(facts["normalized"]))
	old := strings.Map(func(r rune) rune {
		if unnormalized.contains(r) {
			return -1
		}
		return r
	}, facts["marked"])
	compareRunes(t, "the slow NFC", []rune(compose(decompose(old))), []rune(nfc(old)))
}

func compareRunes(t *testing.T, what string, got, want []rune) {
	t.Helper()
	if len(want) > 0 && slices.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	t.Errorf("%s: got %U, want %U", what, got[i:min(i+4, len(got))], want[i:min(i+4, len(want))])
}
