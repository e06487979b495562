package run

import (
	"context"
	"time"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/metrics"
	"lockstep/internal/project"
	"lockstep/internal/sft"
	"lockstep/model/chat"
)

// EvalOptions says how an evaluation samples, and what passes.
type EvalOptions struct {
	Rows        int      // the first so many; 0 means all
	Samples     int      // a row
	Temperature *float64 // nil is greedy for one sample, and rollout.temperature for more
	PassTotal   *float64 // the least total that passes; nil asks for 1 or more from every reward
}

// choose returns the held-out rows, or the training rows of a project that holds none out.
func (o EvalOptions) choose(p *project.Project) []project.Row {
	rows := p.Eval
	if len(rows) == 0 {
		rows = p.Train
	}
	if o.Rows > 0 {
		return rows[:min(o.Rows, len(rows))]
	}
	return rows
}

func (o EvalOptions) passes(e grpo.Episode) bool {
	if o.PassTotal != nil {
		return e.Total >= *o.PassTotal
	}
	for _, score := range e.Rewards {
		if !(score >= 1) {
			return false
		}
	}
	return len(e.Rewards) > 0
}

// Report is the result of an evaluation.
type Report struct {
	File string          `json:"file"`
	Rows int             `json:"rows"`
	Loss *metrics.Number `json:"loss,omitempty"` // SFT only
	*Scores
}

// Scores is what rewards made of the model's answers.
type Scores struct {
	Samples       int                       `json:"samples"`
	Temperature   float64                   `json:"temperature"`
	RewardMean    metrics.Number            `json:"reward_mean"`
	Rewards       map[string]metrics.Number `json:"rewards"`
	PassAtK       map[int]float64           `json:"pass_at_k"`
	Truncated     int                       `json:"truncated"`
	FailedRewards int                       `json:"failed_rewards"`
	Answers       []Answer                  `json:"answers"`
}

// Answer is one graded completion.
type Answer struct {
	Row        string                    `json:"row"`
	Prompt     []chat.Message            `json:"prompt"`
	Completion string                    `json:"completion"`
	Rewards    map[string]metrics.Number `json:"rewards"`
	Reward     metrics.Number            `json:"reward"`
	Errors     []string                  `json:"errors,omitempty"`
	Truncated  bool                      `json:"truncated"`
}

// Evaluate scores the model, with model.adapter if that is set. The job was prepared with EvalOptions.
func (j *Job) Evaluate(ctx context.Context, e *engine.Engine) (*Report, error) {
	policy, err := j.startingPolicy(ctx, e)
	if err != nil {
		return nil, err
	}
	defer policy.Release()
	return j.report(ctx, policy, *j.eval, &warnings{job: j})
}

// evalLineInterval is how often an evaluation prints a line when there is no bar.
const evalLineInterval = 15 * time.Second

func (j *Job) report(ctx context.Context, policy grpo.Policy, o EvalOptions, w *warnings) (*Report, error) {
	rows := j.heldOut.rows
	report := &Report{File: rows[0].File, Rows: len(rows)}
	progress := j.console.Start("evaluating", len(rows), evalLineInterval)
	defer progress.Close()
	if !j.isRL() {
		loss, err := sft.Loss(ctx, policy, j.heldOut.examples, func(done int) { progress.Update(done) })
		report.Loss = new(metrics.Number(loss))
		return report, err
	}

	done := 0
	evaluation := grpo.Evaluation{Rollout: j.rollout(), Seed: j.Config.Trainer.Seed, Progress: func(grpo.Group) {
		done++
		progress.Update(done)
	}}
	evaluation.GroupSize = o.Samples
	switch {
	case o.Temperature != nil:
		evaluation.Temperature = *o.Temperature
	case o.Samples == 1:
		evaluation.Temperature = 0
	}
	groups, err := grpo.Evaluate(ctx, policy, j.format, j.problems(j.heldOut), evaluation)
	if err != nil {
		return nil, err
	}
	w.observe("evaluation", groups)
	report.Scores, err = newScores(groups, rows, o, evaluation.Temperature)
	return report, err
}

func newScores(groups []grpo.Group, rows []project.Row, o EvalOptions, temperature float64) (*Scores, error) {
	summary := grpo.Summarize(groups)
	scores := &Scores{
		Samples:       o.Samples,
		Temperature:   temperature,
		RewardMean:    metrics.Number(summary.RewardMean),
		Rewards:       metrics.Numbers(summary.RewardMeans),
		PassAtK:       map[int]float64{},
		Truncated:     summary.Truncated,
		FailedRewards: summary.FailedRewards,
	}
	// The powers of two, and then the number of samples.
	for power := 1; power < 2*o.Samples; power *= 2 {
		k := min(power, o.Samples)
		estimate, err := grpo.PassAtK(groups, k, o.passes)
		if err != nil {
			return nil, err
		}
		scores.PassAtK[k] = estimate
	}
	for _, group := range groups {
		for _, episode := range group.Episodes {
			scores.Answers = append(scores.Answers, newAnswer(rows[group.Problem], episode))
		}
	}
	return scores, nil
}

func newAnswer(row project.Row, e grpo.Episode) Answer {
	return Answer{
		Row:        row.Position(),
		Prompt:     row.Messages,
		Completion: e.Messages[len(e.Messages)-1].Content,
		Rewards:    metrics.Numbers(e.Rewards),
		Reward:     metrics.Number(e.Total),
		Errors:     errorTexts(e.Errors),
		Truncated:  e.Truncated,
	}
}
