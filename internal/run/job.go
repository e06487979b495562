package run

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"lockstep/engine"
	"lockstep/internal/console"
	"lockstep/internal/harness"
	"lockstep/internal/project"
	"lockstep/internal/schedule"
	"lockstep/internal/team"
	"lockstep/lora"
	"lockstep/model"
	"lockstep/model/chat"
)

// Options says which project to prepare, and for what.
type Options struct {
	Dir string
	project.Options
	// With neither Eval nor Test, the job is to train.
	Train TrainOptions
	Eval  *EvalOptions
	Test  *TestOptions
	// Static prepares a job that can only be described and planned. None of the project's code runs, nothing
	// is installed, and a model that the hub does not give is a warning.
	Static    bool
	Console   *console.Console
	Downloads io.Writer // for their progress
	// Team is nil unless several ranks train or evaluate together, each through [Each].
	Team *team.Team

	model int             // which of model.path's list
	said  map[string]bool // the notices that the job of an earlier model gave
	start *startingPoint  // rank 0's, on the other ranks
}

// Job is a project that is ready for an engine.
type Job struct {
	Config project.Config

	project    *project.Project
	static     bool
	dir        string
	target     TrainOptions
	started    time.Time // of the run, when it first started
	eval       *EvalOptions
	test       *TestOptions
	modelIndex int // in Config.Models
	said       map[string]bool
	console    *console.Console
	team       *team.Team
	harness    *harness.Harness // nil in a project with an environment
	env        *environment     // nil in any other
	modelDir   string
	model      model.Config
	format     *chat.Format // nil if it could not be had
	layout     *lora.Layout
	loaded     *lora.Weights // model.adapter, if it is set
	teacher    *teacher      // for distill

	train, heldOut dataset
	periodic       []dataset      // one for each of Config.Evals
	plan           *schedule.Plan // nil unless the job trains
	packing        engine.Packing // of the run that is resumed
	wandbPython    string         // "" unless the run is logged to W&B
}

// Prepare loads and checks a project. It fetches the model's small files, but not its weights. Its error lists
// every problem. With Options.Static the job comes back beside them, unless the config could not be parsed.
func Prepare(ctx context.Context, o Options) (*Job, error) {
	p, err := project.Load(o.Dir, o.Options)
	if p == nil {
		return nil, err
	}
	if o.model > 0 && o.model < len(p.Config.Models) {
		p.Config.Model.Path = p.Config.Models[o.model]
	}
	j := &Job{Config: p.Config, dir: p.Dir, target: o.Train, eval: o.Eval, test: o.Test, modelIndex: o.model, said: o.said, console: o.Console}
	j.project, j.static, j.team = p, o.Static, o.Team
	j.notify(p.Notices)
	j.target.Resume = j.target.Resume || j.Config.Platoon != nil && j.trains()
	// A project that is known to be wrong is not worth installing packages or pulling images for.
	err = errors.Join(err, j.refuseRemoteRanks(), j.chooseStart(o.start), j.readModels(ctx, p, o))
	err = errors.Join(err, j.openCode(ctx, p, o.Static || err != nil))
	err = errors.Join(err, j.readRows(ctx, p))
	if err == nil && j.trains() && !j.lacksTasks() {
		err = j.planSteps()
	}
	if (err == nil || o.Static) && j.team.Leads() {
		j.findWandB(ctx)
	}
	if ctx.Err() != nil || err != nil && !o.Static {
		return nil, errors.Join(cmp.Or(ctx.Err(), err), j.Close())
	}
	return j, err
}

func (j *Job) planSteps() (err error) {
	j.plan, err = schedule.New(j.schedule(), j.train.rows.Len())
	if p := j.Config.Platoon; err == nil && p != nil && p.WarmupShare > 0 {
		j.Config.Trainer.WarmupSteps = int(p.WarmupShare * float64(j.plan.Steps()))
		j.plan, err = schedule.New(j.schedule(), j.train.rows.Len())
	}
	return err
}

func (j *Job) notify(notices []string) {
	for _, notice := range notices {
		if !j.said[notice] {
			j.console.Printf("notice: %s", notice)
		}
		if j.said != nil {
			j.said[notice] = true
		}
	}
}

// openCode prepares what plays and scores episodes: the environment, or else the project's tools and rewards.
func (j *Job) openCode(ctx context.Context, p *project.Project, static bool) (err error) {
	if j.hasEnvironment() {
		return j.openEnvironment(ctx, p, static)
	}
	j.harness, err = harness.Open(ctx, p, harness.Options{Output: j.console, Static: static})
	j.notify(j.harness.Notices())
	return err
}

// Close stops the project's workers and sandboxes, and closes its data files.
func (j *Job) Close() error {
	if j.hasEnvironment() {
		return errors.Join(j.env.close(), j.project.Close())
	}
	return errors.Join(j.harness.Close(), j.project.Close())
}

// lacksTasks is true of a static job whose tasks only the project's code could tell.
func (j *Job) lacksTasks() bool { return j.env != nil && j.env.unknownTasks }

// key returns the name that the project's file has for a setting.
func (j *Job) key(setting string) string {
	if j.project == nil {
		return setting
	}
	return j.project.Key(setting)
}

func (j *Job) trains() bool { return j.eval == nil && j.test == nil }

// samples reports whether the job draws replies from the model.
func (j *Job) samples() bool {
	return j.Config.Samples() || j.test != nil && j.Config.DatasetType == project.SFT
}

func (j *Job) readRows(ctx context.Context, p *project.Project) error {
	var problems project.Problems
	switch {
	case j.hasEnvironment() && (j.env == nil || j.Config.DatasetType != project.RL): // nothing can read them, and that has been reported
	case j.eval != nil:
		j.heldOut = j.tokenize(ctx, j.eval.choose(p), &problems)
	case j.test != nil:
		j.heldOut = j.tokenize(ctx, j.test.choose(p, &problems), &problems)
	default:
		j.train, j.heldOut = j.tokenize(ctx, p.Train, &problems), j.tokenize(ctx, p.Eval, &problems)
		for _, e := range j.Config.Evals {
			j.periodic = append(j.periodic, j.periodicRows(ctx, p, e, &problems))
		}
	}
	return problems.Err()
}

func (j *Job) periodicRows(ctx context.Context, p *project.Project, e project.Eval, problems *project.Problems) dataset {
	rows := p.EvalRows(e)
	switch {
	case e.File != "":
		return j.tokenize(ctx, rows, problems)
	case j.heldOut.rows.Len() > 0:
		return j.heldOut.first(rows.Len())
	}
	return j.train.first(rows.Len())
}
