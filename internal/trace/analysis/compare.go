package analysis

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lockstep/internal/console"
	"lockstep/internal/trace"
)

// Outcome is how a task came out.
type Outcome string

// The outcomes, by Platoon's names.
const (
	ABetter   Outcome = "a_better"
	BBetter   Outcome = "b_better"
	Tie       Outcome = "ties"
	Unmatched Outcome = "unmatched"
)

// Outcomes lists them in the order in which they are shown.
var Outcomes = []Outcome{ABetter, BBetter, Tie, Unmatched}

// Side is a labelled set of rollouts.
type Side struct {
	Label  string
	Source trace.Source
}

// Attempt stands for a side's rollouts of a task by the first that succeeded, or else the first.
type Attempt struct {
	Origin    trace.Origin `json:"-"`
	Source    string       `json:"source"`
	Success   bool         `json:"success"`
	Reward    *float64     `json:"reward"`
	Steps     int          `json:"steps"`
	Rollouts  int          `json:"rollouts"`
	Successes int          `json:"successes"`
	symptom   string
}

// Pair is both sides' attempts at a task. One of them may be nil.
type Pair struct {
	Task     string   `json:"task_id"`
	Outcome  Outcome  `json:"outcome"`
	A        *Attempt `json:"a"`
	B        *Attempt `json:"b"`
	Cluster  string   `json:"cluster"`
	Analysis string   `json:"-"`
}

// Comparison is the result of [Compare].
type Comparison struct {
	A, B  Tally
	Rule  Rule
	Pairs []*Pair // by task
}

// Compare pairs two sides' rollouts by task.
func Compare(ctx context.Context, a, b Side, rule Rule) (*Comparison, error) {
	c := &Comparison{Rule: rule}
	pairs := map[string]*Pair{}
	pairOf := func(task string) *Pair {
		if pairs[task] == nil {
			pairs[task] = &Pair{Task: task}
		}
		return pairs[task]
	}
	if err := c.read(ctx, a, &c.A, func(task string) **Attempt { return &pairOf(task).A }); err != nil {
		return nil, err
	}
	if err := c.read(ctx, b, &c.B, func(task string) **Attempt { return &pairOf(task).B }); err != nil {
		return nil, err
	}
	for _, task := range slices.Sorted(maps.Keys(pairs)) {
		pairs[task].decide()
		c.Pairs = append(c.Pairs, pairs[task])
	}
	return c, nil
}

func (c *Comparison) read(ctx context.Context, side Side, tally *Tally, slotOf func(task string) **Attempt) error {
	tally.Label = side.Label
	nameless := 0
	for r := range side.Source.Rollouts {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if task := string(r.Root().Task.ID); task == "" {
			nameless++
		} else {
			slot := slotOf(task)
			*slot = (*slot).with(r, tally.judge(c.Rule, r.Root()))
		}
	}
	if nameless > 0 {
		side.Source.Warn(fmt.Errorf("%s: left out %s without a task id", side.Label, console.Count(nameless, "rollout")))
	}
	if tally.Rollouts == 0 {
		return side.Source.ErrEmpty()
	}
	return nil
}

// with counts one more rollout. The attempt may be nil.
func (a *Attempt) with(r *trace.Rollout, success bool) *Attempt {
	if a == nil || success && !a.Success {
		earlier := cmp.Or(a, &Attempt{}).Rollouts
		a = &Attempt{r.Origin, r.Path, success, r.Root().Reward, r.Steps(), earlier, 0, symptom(r.Root())}
	}
	if a.Rollouts++; success {
		a.Successes++
	}
	return a
}

func (p *Pair) decide() {
	switch {
	case p.A == nil:
		p.Outcome, p.Cluster = Unmatched, "only in B"
	case p.B == nil:
		p.Outcome, p.Cluster = Unmatched, "only in A"
	case p.A.Success && p.B.Success:
		p.Outcome, p.Cluster = Tie, "both succeeded"
	case p.A.Success:
		p.Outcome, p.Cluster = ABetter, "B failed: "+p.B.symptom
	case p.B.Success:
		p.Outcome, p.Cluster = BBetter, "A failed: "+p.A.symptom
	default:
		p.Outcome, p.Cluster = Tie, "both failed"
	}
}

// With returns the pairs that have an outcome.
func (c *Comparison) With(outcome Outcome) []*Pair {
	return slices.DeleteFunc(slices.Clone(c.Pairs), func(p *Pair) bool { return p.Outcome != outcome })
}

// Differences returns the pairs that one side won, and if asked those that both failed.
func (c *Comparison) Differences(bothFailed bool) []*Pair {
	return slices.DeleteFunc(slices.Clone(c.Pairs), func(p *Pair) bool {
		return p.Outcome == Unmatched || p.Outcome == Tie && (p.A.Success || !bothFailed)
	})
}

// MarshalJSON writes Platoon's keys, counts and analyses, and ours.
func (c *Comparison) MarshalJSON() ([]byte, error) {
	counts, analyses := map[Outcome]int{}, map[string]string{}
	for _, outcome := range Outcomes {
		counts[outcome] = len(c.With(outcome))
	}
	for _, p := range c.Pairs {
		if p.Analysis != "" {
			analyses[p.Task] = p.Analysis
		}
	}
	return json.Marshal(map[string]any{
		"counts": counts, "analyses": analyses, "success": c.Rule.String(), "a": c.A, "b": c.B, "tasks": c.Pairs,
	})
}

// String says how many of the tallied rollouts succeeded.
func (t Tally) String() string {
	return fmt.Sprintf("%s: %d of %s succeeded", trace.Brief(t.Label, 200), t.Successes, console.Count(t.Rollouts, "rollout"))
}

// String says how many of a side's rollouts of the task succeeded.
func (a *Attempt) String() string {
	if a == nil {
		return "-"
	}
	return fmt.Sprintf("%d/%d", a.Successes, a.Rollouts)
}

// Label describes a pair in one escaped line.
func (p *Pair) Label() string {
	return fmt.Sprintf("%s  A %s  B %s", trace.Brief(p.Task, 200), p.A, p.B)
}

// Summary returns the counts, and how success was judged.
func (c *Comparison) Summary() string {
	var counts []string
	for _, outcome := range Outcomes {
		counts = append(counts, fmt.Sprintf("%s %d", outcome, len(c.With(outcome))))
	}
	summary := fmt.Sprintf("A is %s\nB is %s\n%s\n%s", c.A, c.B, c.Rule.explain(c.A, c.B), strings.Join(counts, ", "))
	if len(c.With(Unmatched)) == len(c.Pairs) {
		summary += "\nNo task is on both sides. Each step of training takes new tasks: compare the same steps of two runs, " +
			"steps an epoch apart, or evaluations with --eval."
	}
	return summary
}

// String returns the summary and the differences as plain, escaped text.
func (c *Comparison) String() string {
	var out strings.Builder
	out.WriteString(c.Summary() + "\n")
	shown := slices.DeleteFunc(c.Differences(true), func(p *Pair) bool { return p.Outcome == Tie && p.Analysis == "" })
	for _, g := range GroupBy(shown, func(p *Pair) string { return p.Cluster }) {
		fmt.Fprintf(&out, "\n%5d  %s\n", len(g.Members), g.Label)
		for _, p := range g.Members {
			writeMember(&out, p.Label(), p.Analysis)
		}
	}
	return out.String()
}

func writeMember(out *strings.Builder, label, analysis string) {
	const indent = "       "
	out.WriteString(indent + label + "\n")
	for line := range strings.Lines(console.Escape(analysis)) {
		out.WriteString(indent + "  " + strings.TrimSuffix(line, "\n") + "\n")
	}
}
