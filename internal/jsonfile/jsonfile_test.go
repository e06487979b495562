package jsonfile

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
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

func TestWhatStandsInForAFileIsNamed(t *testing.T) {
	for content, want := range map[string]string{
		"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n": "file.json is a Git LFS pointer",
		"<!doctype html>\n<html>":  "file.json is a web page",
		`{"name": "cut`:            "cut short",
		strings.Repeat("[", 1<<20): "file.json:1: not valid JSON",
	} {
		if _, err := readContent(t, content); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", content, err, want)
		}
	}
}

func TestALargeFileIsRefusedUnread(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file.json")
	for limit, read := range map[int64]func(string, ...any) error{maxSize: Read, maxSmallSize: ReadSmall} {
		if err := errors.Join(os.WriteFile(path, nil, 0o666), os.Truncate(path, limit+1)); err != nil {
			t.Fatal(err)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := read(path, new(settings))
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; err == nil || !strings.Contains(err.Error(), "file.json is larger") || allocated > 64<<10 {
			t.Errorf("got %v after allocating %d bytes", err, allocated)
		}
	}
}
