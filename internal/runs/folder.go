package runs

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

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
	InputsDir      = "inputs"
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
	Version    int       `json:"version"`
	ID         string    `json:"id"`
	Name       string    `json:"name"`
	Model      string    `json:"model"`     // the base: a hub name, or an absolute path
	ModelDir   string    `json:"model_dir"` // where its files were, which pins a hub name's revision
	Device     string    `json:"device"`
	DeviceName string    `json:"device_name"`
	Program    string    `json:"lockstep_version"`
	Started    time.Time `json:"started"` // for the first time; it is the date that chat templates see
	Status     string    `json:"status"`
	Error      string    `json:"error,omitempty"` // why it failed
	Steps      int       `json:"steps"`
	StepsDone  int       `json:"steps_done"` // updated when the run ends or is resumed

	// What a resumed run is compared with.
	Data    string            `json:"data_digest"`
	Models  map[string]string `json:"model_digests"`
	Code    map[string]string `json:"code_digests"`
	Packing Packing           `json:"packing"`
	Config  project.Config    `json:"config"`
}

// Packing is the stored form of the engine's type of that name.
type Packing struct {
	BatchRows int `json:"batch_rows"`
	MaxRows   int `json:"max_rows"`
	LogitRows int `json:"logit_rows"`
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

// StartTime returns when the run in dir first started, or the present if there is none to read.
func StartTime(dir string) time.Time {
	if m, err := readManifest(dir); err == nil {
		return m.Started
	}
	return time.Now()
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
	if header.Version < 1 {
		return Manifest{}, fmt.Errorf("%s has no version, so it is damaged or another program's", path)
	}
	if header.Version > folderVersion {
		return Manifest{}, fmt.Errorf("%s has version %d, but this lockstep reads up to version %d: use the lockstep that wrote it, or a newer one",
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
