// Package templates holds the projects that `lockstep init` writes.
//
// Invariants:
//   - No existing file is overwritten or deleted. If one is in the way, nothing is written.
//   - A template is the same every time, generated data included.
package templates

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// ErrUnknown marks a name that is not one of Names.
var ErrUnknown = errors.New("unknown template")

//go:embed files
var stored embed.FS

// Names lists the templates.
func Names() []string {
	return []string{"blank", "quickstart", "rl-single", "sft"}
}

// Write creates dir if needed, writes the template's files into it and returns their paths.
func Write(dir, name string) ([]string, error) {
	files, err := contents(name)
	if err != nil {
		return nil, err
	}
	var paths, taken []string
	for _, file := range slices.Sorted(maps.Keys(files)) {
		target := filepath.Join(dir, file)
		paths = append(paths, target)
		if _, err := os.Lstat(target); err == nil {
			taken = append(taken, target)
		}
	}
	if len(taken) > 0 {
		return nil, fmt.Errorf("nothing was written, because it would overwrite %s: choose another folder",
			strings.Join(taken, ", "))
	}
	if err := os.MkdirAll(filepath.Clean(dir), 0o777); err != nil {
		return nil, err
	}
	for i, target := range paths {
		if err := create(target, files[filepath.Base(target)]); err != nil {
			// Half a project would block the next attempt.
			for _, written := range paths[:i] {
				err = errors.Join(err, os.Remove(written))
			}
			return nil, err
		}
	}
	return paths, nil
}

// contents returns a template's files by name.
func contents(name string) (map[string][]byte, error) {
	if !slices.Contains(Names(), name) {
		return nil, fmt.Errorf("%w %q: choose one of %s", ErrUnknown, name, strings.Join(Names(), ", "))
	}
	files := map[string][]byte{}
	if name == "quickstart" {
		files["train.jsonl"], files["eval.jsonl"] = quickstartData()
	}
	folder := path.Join("files", name)
	entries, err := fs.ReadDir(stored, folder)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if entry.IsDir() { // a cache that a Python tool left in the source tree
			continue
		}
		if files[entry.Name()], err = stored.ReadFile(path.Join(folder, entry.Name())); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// create writes a new file completely or not at all.
func create(target string, content []byte) error {
	file, err := os.OpenFile(target, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(target))
	}
	return nil
}
