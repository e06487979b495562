package staging

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"testing"
)

func writing(name, content string, result error) func(string) error {
	return func(temporary string) error {
		return errors.Join(os.WriteFile(filepath.Join(temporary, name), []byte(content), 0o666), result)
	}
}

func requireFiles(t *testing.T, root string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	err := fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(filepath.Join(root, path))
		got[path] = string(content)
		return err
	})
	if err != nil || !maps.Equal(got, want) {
		t.Fatalf("got %v, %v; want %v", got, err, want)
	}
}

func TestFolderCreatesAndUpdates(t *testing.T) {
	root := t.TempDir()
	dir := filepath.Join(root, "deep", "out") + "/"
	for _, file := range [][2]string{{"a", "old"}, {"b", "kept"}, {"a", "new"}} {
		if err := Folder(dir, writing(file[0], file[1], nil)); err != nil {
			t.Fatal(err)
		}
	}
	requireFiles(t, root, map[string]string{"deep/out/a": "new", "deep/out/b": "kept"})
}

func TestFailureChangesNothing(t *testing.T) {
	root := t.TempDir()
	if err := Folder(filepath.Join(root, "old"), writing("a", "kept", nil)); err != nil {
		t.Fatal(err)
	}
	full := errors.New("disk full")
	for _, name := range []string{"old", "new"} {
		if err := Folder(filepath.Join(root, name), writing("a", "half", full)); !errors.Is(err, full) {
			t.Fatalf("%s: got %v", name, err)
		}
	}
	requireFiles(t, root, map[string]string{"old/a": "kept"})
}
