package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"lockstep/grpo"
	"lockstep/internal/hub"
	"lockstep/internal/project"
	"lockstep/internal/runs"
	"lockstep/lora"
	"lockstep/model"
	"lockstep/model/chat"
)

// source is a model as far as its small files tell.
type source struct {
	name    string // a folder or a hub name
	dir     string
	config  model.Config
	format  *chat.Format  // nil if check was given only a config.json
	adapter *lora.Weights // nil for the base alone
}

// teacher is the model that distill learns from.
type teacher struct {
	source
	policy grpo.Policy // while its engine is open
}

// errUnavailable marks a model that the hub did not give, which may be no fault of the project.
var errUnavailable = errors.New("cannot be fetched")

// readModels reads what it can of the model and the teacher.
func (j *Job) readModels(ctx context.Context, p *project.Project, o Options) error {
	var problems []error
	blame := func(key string, err error) {
		if err != nil {
			role, _, _ := strings.Cut(key, ".")
			problems = append(problems, fmt.Errorf("%s: %s %w%s", p.Position(key), key, err, j.inputAdapterAdvice(role)))
		}
	}
	read := func(section string, path, adapter, quantize *string) *source {
		if *path == "" {
			return nil // which the config's problems explain
		}
		key, adapterKey := section+".path", section+".adapter"
		if *adapter == "" {
			adapterKey = key // an earlier run may bring one
		}
		if *adapter != "" && *quantize == "" {
			j.warnOfOtherWeights(section, *adapter)
		}
		s, err := j.readSource(ctx, o, path, adapter, quantize)
		switch {
		case o.Static && errors.Is(err, errUnavailable):
			j.console.Printf("warning: %s %v\nIt was not checked, and `lockstep run` needs it.", key, err)
		case err != nil:
			blame(key, err)
		default:
			blame(adapterKey, s.readAdapter(*adapter))
		}
		return s
	}
	c := &j.Config
	student := read("model", &c.Model.Path, &c.Model.Adapter, &c.Model.Quantize)
	if student != nil {
		problems = append(problems, j.useModel(student))
	}
	if c.DatasetType == project.Distill {
		if s := read("teacher", &c.Teacher.Path, &c.Teacher.Adapter, &c.Teacher.Quantize); s != nil {
			j.teacher = &teacher{source: *s}
			blame("teacher.path", checkTeacher(s, student))
			j.warnOfIdleTeacher()
		}
	}
	return errors.Join(problems...)
}

// readSource reads the model at path. If that names an earlier run, path becomes the run's, and so do
// adapter and quantize unless they are set.
func (j *Job) readSource(ctx context.Context, o Options, path, adapter, quantize *string) (*source, error) {
	if err := j.followRun(path, adapter, quantize); err != nil {
		return nil, fmt.Errorf("cannot be used: %w", err)
	}
	if *quantize == "none" {
		*quantize = ""
	}
	dir, err := hub.Resolve(ctx, *path, hub.Options{SkipWeights: true, Progress: o.Downloads})
	if err != nil && hub.IsName(*path) {
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	}
	s := &source{name: *path, dir: dir}
	if err == nil {
		err = j.readFolder(s, *quantize)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot be used: %w", err)
	}
	return s, nil
}

func (j *Job) followRun(path, adapter, quantize *string) error {
	earlier, err := runs.Find(j.dir, *path)
	if errors.Is(err, runs.ErrNotFound) {
		return refuseHosted(*path)
	}
	if err != nil {
		return err
	}
	*path, *adapter = earlier.Model, cmp.Or(*adapter, earlier.Adapter)
	*quantize = cmp.Or(*quantize, earlier.Manifest.Config.Model.Quantize)
	return nil
}

// warnOfOtherWeights warns of an adapter that a run trained on packed weights, which it does not bring along.
func (j *Job) warnOfOtherWeights(section, adapter string) {
	if earlier, err := runs.Find(j.dir, adapter); err == nil && earlier.Manifest.Config.Model.Quantize != "" && !j.isRemote() {
		j.console.Printf("warning: %[1]s.adapter was trained on %[2]s weights: set %[1]s.quantize to %[2]s for the model that it trained, or to none",
			section, earlier.Manifest.Config.Model.Quantize)
	}
}

func (j *Job) readFolder(s *source, quantize string) (err error) {
	if s.config, err = model.ReadConfig(s.dir); err != nil {
		return err
	}
	if s.config, err = s.config.Quantized(quantize); err != nil {
		return err
	}
	switch {
	case j.isRemote():
	case j.static && s.dir == s.name && !holds(s.dir, "*.safetensors", "*.index.json", "*.bin", "*.gguf"):
		j.console.Printf("warning: %s has no weights yet, and `lockstep run` needs them", s.dir)
		if !holds(s.dir, "tokenizer*") {
			return nil // the memory plan needs only config.json
		}
	default:
		if err := s.checkLocalWeights(); err != nil {
			return err
		}
	}
	s.format, err = chat.Load(s.dir)
	return err
}

// holds reports whether a folder has a file that matches one of the patterns.
func holds(dir string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		names, _ := fs.Glob(os.DirFS(dir), pattern)
		return len(names) > 0
	})
}

func (s *source) readAdapter(dir string) (err error) {
	if dir == "" {
		return nil
	}
	if s.adapter, err = lora.Read(dir, s.config.Sites()); err != nil {
		return fmt.Errorf("cannot be used: %w", err)
	}
	return nil
}

// checkLocalWeights reads the headers of a folder's weights. A hub model's are checked once fetched.
func (s *source) checkLocalWeights() error {
	if s.dir != s.name {
		return nil
	}
	checkpoint, err := model.OpenCheckpoint(s.dir, s.config, nil)
	if err != nil {
		return err
	}
	return checkpoint.Close()
}

func (j *Job) useModel(s *source) (err error) {
	j.modelDir, j.model, j.loaded = s.dir, s.config, s.adapter
	if s.format != nil {
		j.format = s.format.At(j.started)
	}
	m := &j.Config.Model
	if j.loaded == nil {
		j.layout, err = lora.NewLayout(j.model.Sites(), lora.Config{Rank: m.Rank, Alpha: m.Alpha, Targets: m.Targets, Seed: j.Config.Trainer.Seed})
		return err
	}
	j.layout = j.loaded.Layout
	if j.isRemote() {
		if j.layout, err = layoutOnService(m.Adapter, j.model.Sites(), j.layout); err != nil {
			return err
		}
	}
	if rank := j.layout.Config.Rank; rank != m.Rank && j.trains() {
		j.notify([]string{fmt.Sprintf("the adapter that this run starts from has rank %d, which replaces %s", rank, j.key("model.qlora_rank"))})
	}
	// The adapter's shape wins over the settings, and run.json records what was trained.
	m.Rank, m.Alpha, m.Targets = j.layout.Config.Rank, j.layout.Config.Alpha, j.layout.Config.Targets
	return nil
}

// adapterName returns where the job's starting weights are, or "" for the base.
func (j *Job) adapterName() string { return cmp.Or(j.Config.Model.Adapter, j.servicePath()) }

func checkTeacher(teacher, student *source) error {
	if student == nil || student.format == nil || teacher.format == nil {
		return nil
	}
	if err := student.format.Tokenizer().CheckSame(teacher.format.Tokenizer()); err != nil {
		return fmt.Errorf("has another tokenizer than model.path, so it cannot score the student's tokens: %w; "+
			"choose a teacher of the same family", err)
	}
	if teacher.config.Vocab < student.config.Vocab {
		return fmt.Errorf("has %d tokens, but the student can sample %d: choose a teacher with at least as many",
			teacher.config.Vocab, student.config.Vocab)
	}
	return nil
}

// warnOfIdleTeacher warns of a run whose every advantage would be 0.
func (j *Job) warnOfIdleTeacher() {
	mine, theirs := j.Config.Model.Adapter, j.Config.Teacher.Adapter
	if j.trains() && !j.teacherNeedsEngine() && (mine == theirs || sameFolder(mine, theirs)) {
		j.console.Printf("warning: the teacher is the student itself, so nothing will be learned: " +
			"set teacher.path to another model or to an earlier run")
	}
}

func sameFolder(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}
