package runlog

import (
	"errors"
	"io/fs"
	"math"
	"path/filepath"
	"strings"
	"time"

	"lockstep/internal/jsonfile"
	"lockstep/internal/metrics"
	"lockstep/internal/project"
	"lockstep/internal/runs"
)

// Unreadable is the status of a run that cannot be shown. Its Error says why.
const Unreadable = "unreadable"

const (
	sparkPoints = 40
	sparkSteps  = 4 // the most that one point averages
)

var missing = metrics.Number(math.NaN())

// Run is where a run stands.
type Run struct {
	ID          string           `json:"id"`
	Name        string           `json:"name"`
	Folder      string           `json:"folder"`
	Model       string           `json:"model"`
	Type        string           `json:"type"`
	Device      string           `json:"device"`
	Status      string           `json:"status"`
	Error       string           `json:"error"`
	Started     time.Time        `json:"started,omitzero"`
	Updated     time.Time        `json:"updated,omitzero"`
	Steps       int              `json:"steps"`
	StepsDone   int              `json:"steps_done"`
	Reward      metrics.Number   `json:"reward"`
	Loss        metrics.Number   `json:"loss"`
	Spark       []metrics.Number `json:"spark"`
	HasRollouts bool             `json:"has_rollouts"`

	modelDir string
	config   map[string]any
}

// Open reads the manifest in dir, and reports whether there is a run at all.
func Open(dir string) (r *Run, exists bool) {
	r = &Run{Name: filepath.Base(dir), Folder: dir, Reward: missing, Loss: missing, Spark: []metrics.Number{}}
	err := r.readManifest()
	r.note(err)
	return r, !errors.Is(err, fs.ErrNotExist)
}

func (r *Run) note(err error) {
	if err != nil {
		r.Status, r.Error = Unreadable, err.Error()
	}
}

func (r *Run) readManifest() error {
	var loose struct {
		Config map[string]any `json:"config"`
	}
	var m runs.Manifest
	err := withLog(r.Folder, runs.ManifestFile, func(file *logFile) (err error) {
		r.Updated = file.modified
		if m, err = runs.Inspect(r.Folder); err != nil || m.Status == runs.Starting {
			return err
		}
		return jsonfile.Read(filepath.Join(r.Folder, runs.ManifestFile), &loose)
	})
	if err != nil {
		return err
	}
	r.ID, r.Name, r.Model, r.Device, r.Status = m.ID, title(m.Name, r.Name), m.Model, m.Device, m.Status
	r.Error, r.Started, r.Steps, r.modelDir, r.config = m.Error, m.Started, m.Steps, m.ModelDir, loose.Config
	r.Type, _ = loose.Config["dataset_type"].(string)
	return nil
}

// title tells apart the runs of one project, which all have its name.
func title(name, folder string) string {
	if strings.HasPrefix(folder, name) {
		return folder
	}
	return name + "/" + folder
}

// headline is the part of a step that a list of runs shows.
type headline struct {
	Step   int             `json:"step"`
	Reward *metrics.Number `json:"reward_mean"`
	Loss   *metrics.Number `json:"loss"`
}

func orMissing(n *metrics.Number) metrics.Number {
	if n == nil {
		return missing
	}
	return *n
}

// ReadProgress fills in what the logs say. It reads a few of their lines, however many there are.
func (r *Run) ReadProgress() {
	if r.Status == Unreadable {
		return
	}
	r.note(withLog(r.Folder, metrics.EpisodesFile, func(log *logFile) error {
		r.HasRollouts = log.size > 0
		return nil
	}))
	r.note(withLog(r.Folder, metrics.StepsFile, func(log *logFile) error {
		if log.modified.After(r.Updated) {
			r.Updated = log.modified
		}
		for next := range log.backward(0, log.size) {
			var last headline
			if decode(next.text, &last) == nil && last.Step > 0 {
				if r.Type == project.Distill { // whose rewards are all 0
					last.Reward = nil
				}
				r.StepsDone, r.Reward, r.Loss = last.Step, orMissing(last.Reward), orMissing(last.Loss)
				r.Spark = spark(log, last.Reward != nil || r.Type == project.RL)
				break
			}
		}
		return nil
	}))
}

func spark(log *logFile, ofReward bool) []metrics.Number {
	points := []metrics.Number{}
	for i := range int64(sparkPoints) {
		var sum, count metrics.Number
		for next := range log.forward(log.size*i/sparkPoints, log.size*(i+1)/sparkPoints) {
			var step headline
			err := decode(next.text, &step)
			value := step.Loss
			if ofReward {
				value = step.Reward
			}
			if err == nil && value != nil {
				sum, count = sum+*value, count+1
			}
			if count == sparkSteps {
				break
			}
		}
		if count > 0 {
			points = append(points, sum/count)
		}
	}
	return points
}
