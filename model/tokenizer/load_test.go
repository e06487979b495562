package tokenizer

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func writeFile(t *testing.T, dir, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func decodeFixture(t *testing.T, family string, target any) {
	t.Helper()
	if err := json.Unmarshal(readFixture(t, family, "tokenizer.json"), target); err != nil {
		t.Fatal(err)
	}
}

// editedFixture returns a folder with a family's tokenizer.json, in which the first old is replaced.
func editedFixture(t *testing.T, family, old, replacement string) string {
	t.Helper()
	text := string(readFixture(t, family, "tokenizer.json"))
	if !strings.Contains(text, old) {
		t.Fatalf("the %s fixture has no %s", family, old)
	}
	dir := t.TempDir()
	writeFile(t, dir, "tokenizer.json", strings.Replace(text, old, replacement, 1))
	return dir
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func TestDamagedFilesAreNamed(t *testing.T) {
	_, err := Load(t.TempDir())
	wantError(t, err, "tokenizer.json", "save_pretrained")

	for _, c := range []struct{ old, replacement, want string }{
		{`"model":`, "\n\n:", "tokenizer.json:3"},
		{`"vocab"`, `"ignored"`, "model.vocab is missing"},
		{`"vocab":{`, `"vocab":{"x y":"z",`, "model.vocab"},
		{`"vocab":{`, `"vocab":{"x y":-2,`, "negative id -2"},
		{`"post_processor":`, `"post_processor":{"single":[{"SpecialToken":{}}],"special_tokens":{"":{"ids":[9999]}}},"ignored":`, "id 9999"},
		{`"merges"`, `"ignored"`, "model.merges"},
		{`"merges":[`, `"merges":[["no","such"],`, "not in model.vocab"},
		{`"merges":[`, `"merges":["ab"],"ignored":[`, "not two tokens"},
	} {
		_, err := Load(editedFixture(t, "qwen", c.old, c.replacement))
		wantError(t, err, "tokenizer.json", c.want)
	}

	dir := editedFixture(t, "qwen", "", "")
	writeFile(t, dir, "tokenizer_config.json", "{\n,}")
	_, err = Load(dir)
	wantError(t, err, "tokenizer_config.json:2")
}

func TestFileSavedByAnEditor(t *testing.T) {
	var file any
	decodeFixture(t, "qwen", &file)
	indented, err := json.MarshalIndent(file, "", "\t")
	if err != nil {
		t.Fatal(err)
	}
	text := strings.ReplaceAll(string(indented), "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	for _, saved := range []string{"\ufeff" + text, wide} {
		dir := t.TempDir()
		writeFile(t, dir, "tokenizer.json", saved)
		checkCases(t, mustLoad(t, dir), parseCases(t, readFixture(t, "qwen", "cases.jsonl")))
	}
}

func TestEarlyFileWithoutModelType(t *testing.T) {
	dir := editedFixture(t, "gpt2", `"type":"BPE",`, "")
	checkCases(t, mustLoad(t, dir), parseCases(t, readFixture(t, "gpt2", "cases.jsonl")))
}

func TestTokensDeclaredInConfiguration(t *testing.T) {
	var cases []struct {
		Files  map[string]json.RawMessage
		Text   string
		Tokens []int32
		Named  map[string]string
	}
	if err := json.Unmarshal(readFixture(t, "qwen", "configured.json"), &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%d cases, error %v", len(cases), err)
	}
	for i, c := range cases {
		dir := editedFixture(t, "qwen", "", "")
		for name, text := range c.Files {
			writeFile(t, dir, name, string(text))
		}
		tokenizer := mustLoad(t, dir)
		if got := tokenizer.Encode(c.Text); !slices.Equal(got, c.Tokens) {
			t.Errorf("case %d:\n got %v\nwant %v", i, got, c.Tokens)
		}
		if got := tokenizer.NamedTokens(); !maps.Equal(got, c.Named) {
			t.Errorf("case %d: named tokens are %v, want %v", i, got, c.Named)
		}
	}
}

func TestIsControl(t *testing.T) {
	tokenizer := mustLoad(t, "testdata/qwen")
	for text, want := range map[string]bool{"<|im_end|>": true, "<think>": false, "a": false} {
		if got := tokenizer.IsControl(tokenizer.Encode(text)[0]); got != want {
			t.Errorf("IsControl(%s) = %v", text, got)
		}
	}
}
