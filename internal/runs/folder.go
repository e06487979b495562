// Package runs keeps track of runs: their folders and manifests, the user's list of them, and the way
// to stop one.
//
// Invariants:
//   - A folder that holds anything is never given to a run, and of two runs that want one folder, one gets it.
//   - A run is alive exactly while it holds the lock on its entry in the list. No process id is stored,
//     and no signal is sent: a run watches for a request to stop.
//   - The list only points at folders. Losing it loses no result, and a run goes on without it.
package runs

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
	ManifestFile   = "run.json"
	EvalFile       = "eval.json"
	AdapterDir     = "adapter"
	CheckpointsDir = "checkpoints"
)

// projectRuns is where a project's runs go by default.
const projectRuns = "runs"

// folderVersion changes when an older program would misread a run folder.
const folderVersion = 1

// The states of a run. A manifest holds one of the first four.
const (
	Running     = "running"
	Finished    = "finished"
	Interrupted = "interrupted"
	Failed      = "failed"
	Starting    = "starting"
	Stopping    = "stopping"
	Killed      = "killed"
)

// Manifest is run.json.
type Manifest struct {
	Version   int            `json:"version"`
	ID        string         `json:"id"`
	Name      string         `json:"name"`
	Model     string         `json:"model"`     // the base: a hub name, or an absolute path
	ModelDir  string         `json:"model_dir"` // where its files were, which pins a hub name's revision
	Device    string         `json:"device"`
	Status    string         `json:"status"`
	Steps     int            `json:"steps"`
	StepsDone int            `json:"steps_done"` // updated when the run ends
	Config    project.Config `json:"config"`
}

// Claim gives m the run's id and name, and writes it into the folder, which must still be empty.
func (r *Run) Claim(m *Manifest) error {
	if err := CheckUnused(r.Folder); err != nil {
		return err
	}
	err := os.Mkdir(filepath.Join(r.Folder, CheckpointsDir), 0o777)
	if errors.Is(err, fs.ErrExist) {
		return usedError(r.Folder)
	}
	if err != nil {
		return err
	}
	m.Version, m.ID, m.Name = folderVersion, r.ID, r.Name
	return r.Write(ManifestFile, m)
}

// Write replaces a JSON file of the run's folder in one step.
func (r *Run) Write(name string, value any) error {
	data, err := jsonfile.Encode(value)
	if err != nil {
		return err
	}
	return staging.Folder(r.Folder, func(temporary string) error {
		return os.WriteFile(filepath.Join(temporary, name), data, 0o666)
	})
}

// CheckUnused returns an error unless dir is missing or empty.
func CheckUnused(dir string) error {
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

// newFolder makes the first of runs/NAME, runs/NAME-2 and so on that does not exist.
func newFolder(projectDir, name string) (string, error) {
	first := filepath.Join(projectDir, projectRuns, name)
	if err := os.MkdirAll(filepath.Dir(first), 0o777); err != nil {
		return "", fmt.Errorf("%w: name another folder with --output", err)
	}
	for dir, number := first, 2; ; number++ {
		if err := os.Mkdir(dir, 0o777); !errors.Is(err, fs.ErrExist) {
			return dir, err
		}
		dir = fmt.Sprint(first, "-", number)
	}
}

func isRunFolder(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, ManifestFile))
	return err == nil
}

func readManifest(dir string) (Manifest, error) {
	path := filepath.Join(dir, ManifestFile)
	// The version comes first, because a newer file need not fit this program's fields.
	var header struct {
		Version int `json:"version"`
	}
	if err := jsonfile.Read(path, &header); err != nil {
		return Manifest{}, err
	}
	if header.Version != folderVersion {
		return Manifest{}, fmt.Errorf("%s has version %d, but this lockstep reads version %d: use the lockstep that wrote it, or a newer one",
			path, header.Version, folderVersion)
	}
	var m Manifest
	err := jsonfile.Read(path, &m)
	return m, err
}

// PortableName returns a name for a model that works from any directory.
func PortableName(name string) (string, error) {
	if info, err := os.Stat(name); err == nil && info.IsDir() {
		return filepath.Abs(name)
	}
	return name, nil
}
