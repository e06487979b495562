package runlogtest

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"lockstep/internal/filelock"
	"lockstep/internal/jsonfile"
	"lockstep/internal/metrics"
	"lockstep/internal/runs"
)

// Options describes a run. The zero value is a finished rl run without steps.
type Options struct {
	Name         string // by default the folder's
	Type         string // rl or sft
	Status       string // runs.Running holds the lock until End or Kill; runs.Killed does not
	Error        string
	Steps        int // written at once
	Planned      int // by default Steps
	Groups       int // a step, by default 4; the rows come round every 3 steps
	GroupSize    int // by default 4
	Seed         uint64
	LearningRate float64
	Edit         func(*metrics.Episode) // sees each episode before it is written
}

// Run is a folder that is being written.
type Run struct {
	Dir  string
	Step int // the last one written

	t       testing.TB
	o       Options
	model   string
	started time.Time
	lock    *os.File
}

// New writes a run into dir.
func New(t testing.TB, dir string, o Options) *Run {
	t.Helper()
	o.Name, o.Type, o.Status = cmp.Or(o.Name, filepath.Base(dir)), cmp.Or(o.Type, "rl"), cmp.Or(o.Status, runs.Finished)
	o.Planned, o.Groups, o.GroupSize = cmp.Or(o.Planned, o.Steps), cmp.Or(o.Groups, 4), cmp.Or(o.GroupSize, 4)
	o.LearningRate = cmp.Or(o.LearningRate, 1e-4)
	r := &Run{Dir: dir, t: t, o: o, model: t.TempDir(), started: time.Now().Add(-time.Duration(o.Steps*stepSeconds) * time.Second)}
	r.writeJSON(filepath.Join(r.model, "tokenizer.json"), tokenizerFile())
	var err error
	r.lock, err = filelock.Try(filepath.Join(dir, ".lock"))
	r.check(err)
	t.Cleanup(r.Kill)
	r.writeManifest(runs.Running, "")
	r.Append(o.Steps)
	switch o.Status {
	case runs.Running:
	case runs.Killed:
		r.Kill()
	default:
		r.End(o.Status, o.Error)
	}
	return r
}

// Append writes further steps, and an evaluation after every tenth.
func (r *Run) Append(steps int) {
	r.t.Helper()
	for range steps {
		r.Step++
		random := rand.New(rand.NewPCG(r.o.Seed, uint64(r.Step)))
		var episodes []metrics.Episode
		if r.o.Type == "rl" {
			episodes = r.episodes(random)
			r.check(metrics.AppendLines(r.Path(metrics.EpisodesFile), episodes))
		}
		r.check(metrics.AppendLines(r.Path(metrics.StepsFile), []any{r.stepLine(random, episodes)}))
		if r.Step%10 == 0 {
			line := r.report(r.Step)
			line["step"], line["name"] = r.Step, "validation"
			r.check(metrics.AppendLines(r.Path(metrics.EvalsFile), []any{line}))
		}
	}
}

// End records how the run ended.
func (r *Run) End(status, message string) {
	if status == runs.Finished && r.Step > 0 {
		r.writeJSON(r.Path(runs.EvalFile), object{"before": r.report(0), "after": r.report(r.Step)})
	}
	r.writeManifest(status, message)
	r.Kill()
}

// Kill lets go of the folder and records nothing.
func (r *Run) Kill() { _ = r.lock.Close() }

// Path returns that of a file in the run's folder.
func (r *Run) Path(name string) string { return filepath.Join(r.Dir, name) }

type object = map[string]any

func (r *Run) writeManifest(status, message string) {
	o := r.o
	r.writeJSON(r.Path(runs.ManifestFile), object{
		"version": 1, "id": fmt.Sprintf("%08x-0000-4000-8000-000000000000", crc32.ChecksumIEEE([]byte(r.Dir))),
		"name": o.Name, "model": "Qwen/Qwen3-0.6B", "model_dir": r.model, "device": "cpu", "started": r.started,
		"status": status, "error": message, "steps": o.Planned, "steps_done": r.Step,
		"config": object{
			"project_name": o.Name, "dataset_type": o.Type,
			"data":    object{"batch_size": o.Groups, "group_size": o.GroupSize},
			"trainer": object{"learning_rate": o.LearningRate, "seed": o.Seed, "max_steps": o.Planned},
		},
	})
}

func (r *Run) writeJSON(path string, value any) {
	data, err := jsonfile.Encode(value)
	r.check(err)
	r.check(os.WriteFile(path+".new", data, 0o666))
	r.check(os.Rename(path+".new", path))
}

func (r *Run) check(err error) {
	if err != nil {
		r.t.Helper()
		r.t.Fatal(err)
	}
}
