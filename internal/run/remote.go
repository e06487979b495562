package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/credentials"
	"lockstep/internal/tinker/client"
	"lockstep/lora"
)

// remoteKind stands in a manifest where a local run has its device.
const remoteKind = "remote"

// remoteEngine is one model of the service at engine.url.
type remoteEngine struct {
	job     *Job
	client  *client.Client
	model   client.Model
	adapter client.Saved // where the service has model.adapter or teacher.adapter, if that is set
	loaders []trainer    // that only hold weights for a policy
}

func (j *Job) isRemote() bool { return j.Config.Engine.URL != "" }

// dial asks the service what it offers, and refuses what it cannot do for the job. Close the student's client.
func (j *Job) dial(ctx context.Context) (student, teacher *remoteEngine, err error) {
	settings := j.Config.Engine
	logins, err := credentials.Read()
	if err != nil {
		return nil, nil, err
	}
	c, err := client.Dial(ctx, client.Options{
		URL:      settings.URL,
		Key:      logins.Key(credentials.Engine, settings.URL),
		RetryFor: settings.RetryFor,
		Notice:   func(text string) { j.console.Printf("notice: %s", text) },
	})
	if err != nil {
		return nil, nil, fmt.Errorf("engine.url: %w", err)
	}
	check := serviceCheck{Job: j, service: c.Service()}
	student = &remoteEngine{job: j, client: c, model: check.studentModel()}
	student.adapter = check.adapter("model.adapter", j.Config.Model.Adapter, j.loaded)
	if j.teacher != nil {
		teacher = &remoteEngine{job: j, client: c, model: check.teacherModel(student.model)}
		teacher.adapter = check.adapter("teacher.adapter", j.Config.Teacher.Adapter, j.teacher.adapter)
	}
	check.settings()
	if err := errors.Join(check.problems...); err != nil {
		c.Close()
		return nil, nil, err
	}
	return student, teacher, nil
}

func (j *Job) describeService(ctx context.Context) (string, error) {
	e, _, err := j.dial(ctx)
	if err != nil {
		return "", err
	}
	defer e.client.Close()
	return e.String(), nil
}

func (j *Job) withService(ctx context.Context, use func(Engine) error) (err error) {
	student, teacher, err := j.dial(ctx)
	if err != nil {
		return err
	}
	defer student.client.Close()
	if err := student.client.StartSession(ctx); err != nil {
		return err
	}
	defer func() { student.client.EndSession(errors.Join(err, ctx.Err())) }()
	if teacher != nil {
		if j.teacher.policy, err = teacher.policy(ctx, j.teacher.adapter); err != nil {
			return fmt.Errorf("the teacher: %w", err)
		}
		defer j.teacher.policy.Release()
	}
	err = use(student)
	for _, t := range student.loaders {
		t.close()
	}
	return err
}

func (e *remoteEngine) String() string {
	return fmt.Sprintf("%-10s %s, as %s (%s)", "engine", e.job.Config.Engine.URL, e.model.Name, e.hardware().name)
}

func (e *remoteEngine) hardware() hardware {
	ours := e.client.Service().Lockstep
	if ours == nil {
		return hardware{kind: remoteKind, name: "a Tinker-compatible service"}
	}
	name := "Lockstep on " + ours.Device
	if ours.Device != "cpu" { // processors agree with each other
		name = "Lockstep on " + cmp.Or(ours.DeviceName, ours.Device)
	}
	return hardware{kind: remoteKind, name: name, packing: engine.Packing(ours.Packing)}
}

func (e *remoteEngine) policy(ctx context.Context, adapter *lora.Weights) (grpo.Policy, error) {
	if adapter == nil {
		return e.client.Base(e.model), nil
	}
	policy, err := e.client.Policy(ctx, e.model, e.adapter)
	if err != nil {
		return nil, fmt.Errorf("model.adapter or teacher.adapter must be on the service that trained it: %w", err)
	}
	return policy, nil
}

// start loads a state on the service into a trainer, since the protocol samples only from weights that were saved for that.
func (e *remoteEngine) start(ctx context.Context) (grpo.Policy, error) {
	j := e.job
	// Training reads the starting weights only for the KL penalty, as such a run compares no scores.
	if j.servicePath() == "" || j.trains() && j.Config.Algorithm.KLPenalty == 0 {
		return e.policy(ctx, j.loaded)
	}
	t, err := e.trainer(ctx, "")
	if err != nil {
		return nil, err
	}
	e.loaders = append(e.loaders, t)
	return t.Policy(ctx)
}

func (e *remoteEngine) trainer(ctx context.Context, checkpoint string) (trainer, error) {
	j := e.job
	o := client.TrainerOptions{Model: e.model, Adapter: j.layout.Config, From: e.adapter, LinearLoss: !j.Config.Samples()}
	if path := j.servicePath(); path != "" {
		o.From = client.Saved{State: path}
	}
	if checkpoint != "" {
		from, err := readOrigin(checkpoint)
		if err != nil {
			return nil, err
		}
		o.From, o.Resume = from.Saved, true
	}
	t, err := e.client.NewTrainer(ctx, o)
	if err != nil && o.Resume {
		err = fmt.Errorf("resuming needs the state that the service saved for %s: %w", checkpoint, err)
	} else if err != nil && j.servicePath() != "" {
		err = fmt.Errorf("starting from checkpoint.load_checkpoint_path: %w", err)
	}
	if err != nil {
		return nil, err
	}
	return &remoteTrainer{Trainer: t, engine: e, first: t.Updates(), checkpoints: map[int]client.Saved{}}, nil
}
