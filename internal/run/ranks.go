package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"lockstep/engine"
	"lockstep/internal/project"
	"lockstep/internal/runs"
	"lockstep/internal/team"
)

// startingPoint is what rank 0 learns from earlier runs while it prepares a job. The others may not see those.
type startingPoint struct {
	Started        time.Time
	Model, Teacher startingWeights
}

type startingWeights struct {
	Base     string // "" unless the settings name an earlier run in its place
	Adapter  string // a folder
	Quantize string
}

// prepareInTurn has rank 0 prepare the job first, which also leaves it alone to fill the caches that ranks share.
func prepareInTurn(ctx context.Context, o Options) (*Job, error) {
	if !o.Team.Leads() {
		return prepareAfterLeader(ctx, o)
	}
	j, err := Prepare(ctx, o)
	if err != nil {
		return nil, err
	}
	start, err := team.Announce(ctx, o.Team, j.startingPoint())
	if err == nil {
		err = start.shareAdapters(ctx, o.Team)
	}
	if err != nil {
		return nil, errors.Join(err, j.Close())
	}
	return j, nil
}

func prepareAfterLeader(ctx context.Context, o Options) (*Job, error) {
	start, err := team.Announce(ctx, o.Team, startingPoint{})
	if err != nil {
		return nil, err
	}
	scratch, err := newScratch()
	if err != nil {
		return nil, err
	}
	defer discard(scratch)
	for role, weights := range map[string]*startingWeights{"model": &start.Model, "teacher": &start.Teacher} {
		if weights.Adapter != "" {
			weights.Adapter = filepath.Join(scratch, role)
		}
	}
	if err := start.shareAdapters(ctx, o.Team); err != nil {
		return nil, err
	}
	o.start = &start
	return Prepare(ctx, o)
}

func (j *Job) startingPoint() startingPoint {
	m, t := j.Config.Model, j.Config.Teacher
	start := startingPoint{Started: j.started, Model: startingWeights{Adapter: m.Adapter, Quantize: m.Quantize}}
	if m.Path != j.project.Config.Model.Path {
		start.Model.Base = m.Path
	}
	if j.teacher != nil {
		start.Teacher = startingWeights{Adapter: t.Adapter, Quantize: t.Quantize}
		if t.Path != j.project.Config.Teacher.Path {
			start.Teacher.Base = t.Path
		}
	}
	return start
}

func (s startingPoint) shareAdapters(ctx context.Context, ranks *team.Team) error {
	for _, folder := range []string{s.Model.Adapter, s.Teacher.Adapter} {
		if folder == "" {
			continue
		}
		if err := shareFolder(ctx, ranks, folder); err != nil {
			return err
		}
	}
	return nil
}

// chooseStart settles the job's date and adapters. given is nil on rank 0.
func (j *Job) chooseStart(given *startingPoint) error {
	if given == nil {
		j.started = j.startTime()
		return j.followStartFrom()
	}
	m, t := &j.Config.Model, &j.Config.Teacher
	j.started = given.Started
	given.Model.apply(&m.Path, &m.Adapter, &m.Quantize)
	if j.Config.DatasetType == project.Distill {
		given.Teacher.apply(&t.Path, &t.Adapter, &t.Quantize)
	}
	return nil
}

func (w startingWeights) apply(path, adapter, quantize *string) {
	*path, *adapter, *quantize = cmp.Or(w.Base, *path), w.Adapter, cmp.Or(w.Quantize, "none")
}

func (j *Job) refuseRemoteRanks() error {
	if j.team == nil || !j.isRemote() {
		return nil
	}
	return fmt.Errorf("%s cannot be used by %d ranks, as the service does the computing: start one process", j.key("engine.url"), j.team.Size())
}

// resumption is what rank 0 found in the run's folder.
type resumption struct {
	Earlier     bool
	Step        int
	Packing     engine.Packing
	WarmupSteps int
}

func (t *training) shareResumption(ctx context.Context) error {
	r, err := team.Announce(ctx, t.team, resumption{t.run.Earlier != nil, t.from.Step, t.packing, t.Config.Trainer.WarmupSteps})
	if err != nil || t.team.Leads() {
		return err
	}
	if r.Earlier {
		t.run.Earlier = &runs.Manifest{}
	}
	t.from.Step, t.packing = r.Step, r.Packing
	if t.Config.Platoon != nil { // see keepWarmup
		t.Config.Trainer.WarmupSteps = r.WarmupSteps
	}
	return nil
}

// follow is Train on the other ranks. In place of the run's folder they have a temporary one, for the files that
// come from rank 0 or go to it.
func (j *Job) follow(ctx context.Context, d Device) error {
	scratch, err := newScratch()
	if err != nil {
		return err
	}
	defer discard(scratch)
	t := &training{Job: j, run: &runs.Run{Folder: scratch}, warnings: warnings{job: j}}
	if err := t.shareResumption(ctx); err != nil {
		return err
	}
	return j.WithEngine(ctx, d, func(e Engine) error {
		t.hardware = e.hardware()
		if err := j.compareRanks(ctx, t.hardware, j.modelDigests); err != nil {
			return err
		}
		if complete, err := team.Announce(ctx, j.team, false); complete || err != nil {
			return err
		}
		return t.trainOn(ctx, e, io.Discard)
	})
}

// onRank says where something happened, in a job of several ranks.
func (j *Job) onRank() string {
	if j.team == nil {
		return ""
	}
	return fmt.Sprint(" on rank ", j.team.Rank())
}

func newScratch() (string, error) { return os.MkdirTemp("", "lockstep-rank-") }

// discard removes a temporary folder. One that stays does no harm.
func discard(folder string) { _ = os.RemoveAll(folder) }
