package run

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"lockstep/internal/jsonfile"
	"lockstep/internal/project"
	"lockstep/internal/staging"
)

// What a run folder holds, besides the logs of package metrics.
const (
	manifestFile   = "run.json"
	evalFile       = "eval.json"
	adapterDir     = "adapter"
	checkpointsDir = "checkpoints"
)

// folderVersion changes when an older program would misread a run folder.
const folderVersion = 1

// manifest is run.json.
type manifest struct {
	Version   int            `json:"version"`
	Model     string         `json:"model"`     // a hub name, or an absolute path
	ModelDir  string         `json:"model_dir"` // where its files were, which pins a hub name's revision
	Device    string         `json:"device"`
	Status    string         `json:"status"` // running, finished, interrupted or failed
	Steps     int            `json:"steps"`
	StepsDone int            `json:"steps_done"` // updated when the run ends
	Config    project.Config `json:"config"`
}

// Output returns the run folder, which is runs/<name> in the project unless one is asked for. It is an
// error if that folder is in use.
func (j *Job) Output(asked string) (string, error) {
	if asked == "" {
		asked = filepath.Join(j.dir, "runs", j.Config.Name)
	}
	return asked, checkUnused(asked)
}

func checkUnused(dir string) error {
	entries, err := os.ReadDir(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return fmt.Errorf("%s cannot be the output folder: %w", dir, err)
	case len(entries) > 0:
		return usedError(dir)
	}
	return nil
}

func usedError(dir string) error {
	return fmt.Errorf("%s already holds files, and nothing is overwritten: name another folder with --output, or remove it", dir)
}

// claim makes dir this run's. Of two runs that try at once, one fails.
func (m manifest) claim(dir string) error {
	if err := checkUnused(dir); err != nil {
		return err
	}
	err := os.Mkdir(filepath.Join(dir, checkpointsDir), 0o777)
	if errors.Is(err, fs.ErrExist) {
		return usedError(dir)
	}
	if err != nil {
		return err
	}
	return writeFile(dir, manifestFile, m)
}

// writeFile replaces a JSON file in one step.
func writeFile(dir, name string, value any) error {
	data, err := jsonfile.Encode(value)
	if err != nil {
		return err
	}
	return staging.Folder(dir, func(temporary string) error {
		return os.WriteFile(filepath.Join(temporary, name), data, 0o666)
	})
}

func readManifest(dir string) (manifest, error) {
	path := filepath.Join(dir, manifestFile)
	// The version comes first, because a newer file need not fit this program's fields.
	var header struct {
		Version int `json:"version"`
	}
	err := jsonfile.Read(path, &header)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return manifest{}, fmt.Errorf("%s has no %s: name a folder that `lockstep run` wrote, such as runs/NAME", dir, manifestFile)
	case err != nil:
		return manifest{}, err
	case header.Version != folderVersion:
		return manifest{}, fmt.Errorf("%s has version %d, but this lockstep reads version %d: use the lockstep that wrote it, or a newer one",
			path, header.Version, folderVersion)
	}
	var m manifest
	err = jsonfile.Read(path, &m)
	return m, err
}

// portableName returns a name for the model that works from any directory.
func portableName(name string) (string, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return filepath.Abs(name)
	}
	return name, nil
}
