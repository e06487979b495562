package harness

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"lockstep/internal/project"
)

// FuzzDotEnv reads any .env file.
func FuzzDotEnv(f *testing.F) {
	f.Add("# keys\nexport A_KEY = \"a # b\" # why\r\nB='c'\n\nC=d#e\nD=")
	f.Add("\ufeffA=\"open\nB: 1\n\xff=1")
	path := filepath.Join(f.TempDir(), ".env")
	read := func(t *testing.T, text string) (map[string]string, error) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		s, problems := Secrets{Values: map[string]string{}}, project.Problems{}
		s.readFile(path, &problems)
		return s.Values, problems.Err()
	}
	f.Fuzz(func(t *testing.T, text string) {
		const secret = "Qz7Lw9Vx4Jk2"
		values, err := read(t, strings.ReplaceAll(text, "1", secret))
		if err != nil && (!strings.Contains(err.Error(), path) || strings.Contains(err.Error(), secret)) {
			t.Fatalf("the error shows a value, or does not name the file: %v", err)
		}
		var written strings.Builder
		for name, value := range values {
			if strings.Contains(value, `"`) {
				delete(values, name) // the format has no escapes
			} else {
				written.WriteString(name + `="` + value + "\"\r\n")
			}
		}
		if again, err := read(t, written.String()); err != nil || !maps.Equal(again, values) {
			t.Errorf("%q is read back as %q, %v", values, again, err)
		}
	})
}

// FuzzResultLayout checks that laying a tool's JSON out for the model keeps its meaning.
func FuzzResultLayout(f *testing.F) {
	f.Add(`{"a,": [1.0, -2e3, null],` + "\n\t" + `"b" : "\"\\\u00e9: \ud83d\ude00\ud800 <字>\u007f", "": {}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if !json.Valid([]byte(text)) || !utf8.ValidString(text) {
			return
		}
		laid := spaced(json.RawMessage(text))
		ascii := inASCII(laid)
		want := decodeExactly(t, text)
		if !reflect.DeepEqual(decodeExactly(t, laid), want) || !reflect.DeepEqual(decodeExactly(t, ascii), want) {
			t.Errorf("%q became %q and %q", text, laid, ascii)
		}
		if spaced(json.RawMessage(ascii)) != laid || utf8.RuneCountInString(ascii) != len(ascii) {
			t.Errorf("%q is not %q in ASCII", ascii, laid)
		}
	})
}

func decodeExactly(t *testing.T, text string) (value any) {
	decoder := json.NewDecoder(bytes.NewBufferString(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return value
}
