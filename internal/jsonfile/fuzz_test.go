package jsonfile

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// FuzzRead checks that a file reads the same, or fails at the same line, however it was saved.
func FuzzRead(f *testing.F) {
	for _, text := range []string{"{\n\"size\": 1,\n\"names\": [\"é😀\"], \"more\": {\"a\": null}}", "{\n\"size\": \"1\"}", "[\n1,\n", ""} {
		f.Add(text)
	}
	path := filepath.Join(f.TempDir(), "config.json")
	f.Fuzz(func(t *testing.T, text string) {
		want, wantErr := readSaved(t, path, text)
		if wantErr != nil && !strings.HasPrefix(wantErr.Error(), path) {
			t.Errorf("the error does not name the file: %v", wantErr)
		}
		if !utf8.ValidString(text) || strings.HasPrefix(text, "\ufeff") {
			return
		}
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		if err != nil {
			t.Fatal(err)
		}
		for _, saved := range []string{"\ufeff" + text, wide, strings.ReplaceAll(text, "\n", "\r\n")} {
			if got, err := readSaved(t, path, saved); !reflect.DeepEqual(got, want) || placeOf(err) != placeOf(wantErr) {
				t.Errorf("%q gives %v, %v; want %v, %v", saved, got, err, want, wantErr)
			}
		}
	})
}

func readSaved(t *testing.T, path, text string) (any, error) {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	var settings struct {
		Size  int      `json:"size"`
		Names []string `json:"names"`
		More  any      `json:"more"`
	}
	err := Read(path, &settings)
	return settings, err
}

// placeOf returns the file and line that an error starts with.
func placeOf(err error) string {
	place, _, _ := strings.Cut(fmt.Sprint(err), ": ")
	return place
}
