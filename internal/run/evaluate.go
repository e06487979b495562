package run

import (
	"cmp"
	"context"
	"slices"
	"time"

	"lockstep/grpo"
	"lockstep/internal/project"
	"lockstep/internal/sft"
	"lockstep/internal/stats"
	"lockstep/internal/team"
)

// EvalOptions says how an evaluation samples, and what passes.
type EvalOptions struct {
	Rows      int      // the first so many; 0 means all
	Passes    []Pass   // by rising K; rl needs at least one
	Samples   int      // a row at each temperature; it is raised to the largest K there
	PassTotal *float64 // the least total that passes; nil asks for 1 or more from every reward
	// Temperature replaces rollout.temperature, for distill and for a Pass without its own.
	Temperature *float64
	SkipBase    bool // do not compare an adapter with its base
}

// Pass asks for pass@K.
type Pass struct {
	K           int
	Temperature *float64
}

// choose returns the held-out rows, or the training rows of a project that holds none out.
func (o EvalOptions) choose(p *project.Project) *project.Rows {
	return p.EvalRows(project.Eval{MaxRows: o.Rows})
}

func (v evaluation) passes(e grpo.Episode) bool {
	if v.PassTotal != nil {
		return e.Total >= *v.PassTotal
	}
	if v.job.hasEnvironment() { // its other rewards are bonuses
		success, named := e.Rewards["success"]
		return success >= 1 || !named && e.Total >= 1
	}
	for _, score := range e.Rewards {
		if !(score >= 1) {
			return false
		}
	}
	return len(e.Rewards) > 0
}

// round is one sampling of all rows, which serves every pass@k of its temperature.
type round struct {
	temperature float64
	samples     int
	ks          []int
	groups      []grpo.Group
}

func (o EvalOptions) rounds(c project.Config) []round {
	fallback := cmp.Or(o.Temperature, &c.Rollout.Temperature)
	if c.DatasetType != project.RL {
		return []round{{temperature: *fallback, samples: max(o.Samples, 1)}}
	}
	var rounds []round
	for _, pass := range o.Passes {
		temperature := *cmp.Or(pass.Temperature, fallback)
		i := slices.IndexFunc(rounds, func(r round) bool { return r.temperature == temperature })
		if i < 0 {
			i, rounds = len(rounds), append(rounds, round{temperature: temperature})
		}
		rounds[i].samples = max(o.Samples, pass.K)
		rounds[i].ks = append(rounds[i].ks, pass.K)
	}
	return rounds
}

// mostSamples returns the size of the largest group that the evaluation samples.
func (o EvalOptions) mostSamples(c project.Config) int {
	most := 1
	for _, r := range o.rounds(c) {
		most = max(most, r.samples)
	}
	return most
}

// evaluation scores policies on the same rows, with the same seeds.
type evaluation struct {
	EvalOptions
	job      *Job
	data     dataset
	warnings *warnings
	quiet    bool         // shows no progress, because training does
	entry    project.Eval // of Config.Evals, for its limits; optional
	events   string       // the folder for the event files of the first round, or ""
	watchdog watchdog
}

// Evaluate scores the model. If it has an adapter, the report also has the base's scores and the difference.
// The job was prepared with EvalOptions.
func (j *Job) Evaluate(ctx context.Context, e Engine) (*Report, error) {
	if err := j.compareRanks(ctx, e.hardware(), j.modelDigests); err != nil {
		return nil, err
	}
	policy, err := e.start(ctx)
	if err != nil {
		return nil, err
	}
	defer policy.Release()
	v := evaluation{EvalOptions: *j.eval, job: j, data: j.heldOut, warnings: &warnings{job: j}}
	report, err := v.score(ctx, policy, "evaluating")
	if err != nil {
		return nil, err
	}
	report.Model, report.Adapter = j.Config.Model.Path, j.adapterName()
	if report.Adapter == "" || v.SkipBase {
		return report, nil
	}
	base, err := e.policy(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer base.Release()
	if report.Base, err = v.score(ctx, base, "evaluating the base"); err != nil {
		return nil, err
	}
	report.Difference = differences(report, report.Base)
	return report, nil
}

// evalLineInterval is how often an evaluation prints a line when there is no bar.
const evalLineInterval = 15 * time.Second

func (v evaluation) score(ctx context.Context, policy grpo.Policy, label string) (*Report, error) {
	rounds := v.rounds(v.job.Config)
	rowDone, began := v.watchdog.feed, time.Now()
	if !v.quiet {
		progress := v.job.console.Start(label, len(rounds)*v.job.team.Most(v.data.rows.Len()), evalLineInterval).Uneven()
		defer progress.Close()
		done := 0
		rowDone = func() {
			v.watchdog.feed()
			done++
			progress.Update(done)
		}
	}
	if !v.job.samples() {
		losses, err := v.losses(ctx, policy, rowDone)
		if err != nil {
			return nil, err
		}
		return v.lossReport(losses), nil
	}
	for i := range rounds {
		if err := v.sample(ctx, policy, &rounds[i], rowDone); err != nil {
			return nil, err
		}
		if err := v.job.gatherEvents(ctx, v.events); err != nil {
			return nil, err
		}
		v.warnings.observe(label, rounds[i].groups)
		v.events = "" // the next round's rollouts have the same ids
	}
	report, err := v.sampledReport(rounds)
	if err == nil && v.job.hasEnvironment() {
		report.Stats = evalStats(rounds[0].groups, time.Since(began))
	}
	return report, err
}

func (v evaluation) losses(ctx context.Context, policy grpo.Policy, rowDone func()) ([]stats.Ratio, error) {
	mine := chosenExamples{v.data.examples, v.job.team.Places(v.data.rows.Len())}
	shares, err := team.Gather(ctx, v.job.team, func(ctx context.Context) (rows []stats.Ratio, err error) {
		err = sft.Losses(ctx, policy, mine, func(sum float64, targets int) {
			rows = append(rows, stats.Ratio{Sum: sum, Count: float64(targets)})
			rowDone()
		})
		return rows, err
	})
	if err != nil {
		return nil, err
	}
	return team.Interleave(shares), nil
}

type chosenExamples struct {
	all     sft.Examples
	indices []int
}

func (c chosenExamples) Len() int { return len(c.indices) }
func (c chosenExamples) Example(index int) (sft.Example, error) {
	return c.all.Example(c.indices[index])
}

func (v evaluation) sample(ctx context.Context, policy grpo.Policy, r *round, rowDone func()) (err error) {
	j := v.job
	settings := grpo.Evaluation{Rollout: j.rollout(), Seed: j.Config.Trainer.Seed, Progress: func(grpo.Group) { rowDone() }}
	settings.GroupSize, settings.Temperature, settings.Heartbeat = r.samples, r.temperature, v.watchdog.feed
	if v.entry.MaxOpenGroups > 0 {
		settings.MaxOpen = v.entry.MaxOpenGroups * r.samples
	}
	if !j.hasEnvironment() && v.entry.Timeout > 0 {
		settings.Timeout = v.entry.Timeout
		settings.MaxOpen = cmp.Or(settings.MaxOpen, j.openGroups()*j.Config.Data.GroupSize)
	}
	r.groups, err = grpo.Evaluate(ctx, policy, j.format, j.problems(v.data, j.player(v.entry, oneFolder(v.events))), settings)
	return err
}
