package jsonfile

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type settings struct {
	Name string `json:"name"`
	Size int    `json:"size"`
}

func readContent(t *testing.T, content string) (s settings, err error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.json")
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		t.Fatal(err)
	}
	err = Read(path, &s)
	return s, err
}

func TestEveryEncodingReadsAlike(t *testing.T) {
	const text = "{\r\n\"name\": \"é\",\r\n\"size\": 3}"
	little, big := []byte{0xff, 0xfe}, []byte{0xfe, 0xff}
	for _, r := range text {
		little = append(little, byte(r), 0)
		big = append(big, 0, byte(r))
	}
	for _, content := range []string{text, "\ufeff" + text, string(little), string(big)} {
		if got, err := readContent(t, content); err != nil || got != (settings{"é", 3}) {
			t.Errorf("%q: got %v, %v", content, got, err)
		}
	}
}

func TestErrorsNameTheLineAndKey(t *testing.T) {
	for content, want := range map[string]string{
		"":                      "file.json:1: not valid JSON",
		"{\n\"size\": 1,\n}":    "file.json:3: not valid JSON",
		"{\n\"size\": \"big\"}": "file.json:2: size must be a whole number, found string",
		"{\n\n\"name\": [1]\n}": "file.json:3: name must be a string, found array",
		"[]":                    "file.json:1: the file must be an object",
	} {
		if _, err := readContent(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}
