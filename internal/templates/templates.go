package templates

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

//go:embed files
var stored embed.FS

// Options adjusts a template.
type Options struct {
	Name    string    // the project_name; without it, a project is named after its folder
	Dataset string    // a JSON Lines or Parquet file, which gsm8k takes in place of the hub's
	Log     io.Writer // gets notices and the progress of downloads; may be nil
}

// files holds the contents of a project's files, by name.
type files map[string][]byte

// Write creates dir if needed, writes the template's files into it and returns their paths.
func Write(ctx context.Context, dir, name string, o Options) ([]string, error) {
	project, err := contents(ctx, name, o)
	if err != nil {
		return nil, err
	}
	var paths, taken []string
	for _, file := range slices.Sorted(maps.Keys(project)) {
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
		if err := create(target, project[filepath.Base(target)]); err != nil {
			// Half a project would block the next attempt.
			for _, written := range paths[:i] {
				err = errors.Join(err, os.Remove(written))
			}
			return nil, err
		}
	}
	return paths, nil
}

func contents(ctx context.Context, name string, o Options) (files, error) {
	t, err := find(name)
	if err != nil {
		return nil, err
	}
	if o.Log == nil {
		o.Log = io.Discard
	}
	project, err := t.data(ctx, o)
	if err != nil {
		return nil, err
	}
	if err := project.addStored(t.name); err != nil {
		return nil, err
	}
	if o.Name != "" {
		line, err := yaml.Marshal(map[string]string{"project_name": o.Name})
		if err != nil {
			return nil, err
		}
		project["config.yml"] = slices.Concat(line, []byte("\n"), project["config.yml"])
	}
	return project, nil
}

// addStored adds the files that are kept as they are written.
func (f files) addStored(name string) error {
	folder := path.Join("files", name)
	entries, err := fs.ReadDir(stored, folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.IsDir() { // a cache that a Python tool left in the source tree
			continue
		}
		if f[entry.Name()], err = stored.ReadFile(path.Join(folder, entry.Name())); err != nil {
			return err
		}
	}
	return nil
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
