package run

import (
	"context"
	"fmt"
	"path/filepath"

	"lockstep/internal/metrics"
	"lockstep/internal/project"
)

// evalRecord is a line of evals.jsonl.
type evalRecord struct {
	Step int    `json:"step"`
	Name string `json:"name"`
	*Report
}

// runDueEvals runs those of Config.Evals that follow a step. They read a snapshot and draw from seeds of
// their own, so training goes on as it would without them.
func (t *training) runDueEvals(ctx context.Context, step int) error {
	for i, e := range t.Config.Evals {
		if !project.Due(e.Step, step, t.plan.StepsPerEpoch()) {
			continue
		}
		if err := t.runEval(ctx, step, i); err != nil {
			return fmt.Errorf("evaluation %q after step %d: %w", e.Name, step, err)
		}
	}
	t.wandb.Advance(step) // nothing more is logged of this step
	return nil
}

func (t *training) runEval(ctx context.Context, step, entry int) error {
	e := t.Config.Evals[entry]
	policy, err := t.trainer.Policy(ctx)
	if err != nil {
		return err
	}
	defer policy.Release()
	v := evaluation{job: t.Job, data: t.periodic[entry], warnings: &t.warnings, quiet: true, entry: e, watchdog: t.watchdog}
	v.events = t.evalEvents(step, entry)
	for _, pass := range e.Passes {
		v.Passes = append(v.Passes, Pass{K: pass.K, Temperature: &pass.Temperature})
	}
	report, err := v.score(ctx, policy, fmt.Sprintf("evaluation %q", e.Name))
	if err != nil || !t.team.Leads() {
		return err
	}
	t.console.Printf("evaluation %q, step %d: %s", e.Name, step, report.headline())
	if report.Scores != nil {
		report.Answers = nil
	}
	return metrics.AppendLines(filepath.Join(t.run.Folder, metrics.EvalsFile), []evalRecord{{step, e.Name, report}})
}
