package run

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"lockstep/internal/console"
)

const (
	examplesShown = 4
	exampleWidth  = 200
	nameWidth     = 60
)

// shown returns the measures that tables have a line for, and the width of their escaped labels.
func (r *Report) shown() (measures []measure, width int) {
	for _, m := range r.measures {
		if m.label != "" {
			m.label = console.Line(m.label, nameWidth)
			measures = append(measures, m)
			width = max(width, len([]rune(m.label)))
		}
	}
	return measures, width
}

func (r *Report) headline() string {
	var parts []string
	measures, _ := r.shown()
	for _, m := range measures {
		parts = append(parts, fmt.Sprintf("%s %.3f", m.label, r.Intervals[m.key].Value))
	}
	return strings.Join(parts, ", ")
}

func (r *Report) title() string {
	title := fmt.Sprintf("%s of %s", console.Count(r.Rows, "row"), console.Escape(r.File))
	switch {
	case r.Scores == nil:
		return title
	case r.Samples == 1 && r.Temperature == 0:
		title += ", answered greedily"
	case r.Samples == 1:
		title += fmt.Sprintf(", one sample each at temperature %g", r.Temperature)
	default:
		title += fmt.Sprintf(", %d samples each at temperature %g", r.Samples, r.Temperature)
	}
	for _, k := range slices.Sorted(maps.Keys(r.Temperatures)) {
		if r.Temperatures[k] != r.Temperature {
			title += fmt.Sprintf("; pass@%d at %g", k, r.Temperatures[k])
		}
	}
	return title
}

// bounds formats the interval with a verb like %.3f, or returns "-" if there is none.
func (i Interval) bounds(verb string) string {
	if math.IsNaN(float64(i.Low)) {
		return "-"
	}
	return fmt.Sprintf(verb+" to "+verb, i.Low, i.High)
}

// String returns the report as a table, followed by the comparison with the base if there is one.
func (r *Report) String() string {
	var text strings.Builder
	measures, width := r.shown()
	fmt.Fprintf(&text, "%s\n%s\n", console.Escape(r.Model+unlessEmpty(" with ", r.Adapter)), r.title())
	fmt.Fprintf(&text, "  %-*s %8s  %s\n", width, "", "value", "95% interval")
	for _, m := range measures {
		interval := r.Intervals[m.key]
		fmt.Fprintf(&text, "  %-*s %8.3f  %s\n", width, m.label, interval.Value, interval.bounds("%.3f"))
	}
	if r.Scores != nil && r.Truncated+r.FailedRewards > 0 {
		fmt.Fprintf(&text, "%d of %d answers were truncated, and %d rewards failed\n", r.Truncated, r.Rows*r.Samples, r.FailedRewards)
	}
	if r.Base != nil {
		text.WriteString("\nAgainst the base, on the same rows with the same seeds:\n")
		comparison{Before: r.Base, After: r, Difference: r.Difference}.writeTable(&text, "base", "adapter")
	}
	return text.String()
}

// comparison is eval.json: the same held-out rows before and after training.
type comparison struct {
	Before     *Report             `json:"before"`
	After      *Report             `json:"after"`
	Difference map[string]Interval `json:"difference"`
}

func (c comparison) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Held out: %s\n", c.Before.title())
	c.writeTable(&text, "before", "after")
	if c.Before.Scores != nil {
		c.writeExamples(&text)
	}
	return text.String()
}

func (c comparison) writeTable(text *strings.Builder, before, after string) {
	measures, width := c.After.shown()
	fmt.Fprintf(text, "  %-*s %8s %8s %8s  %s\n", width, "", before, after, "change", "95% interval")
	for _, m := range measures {
		if change, paired := c.Difference[m.key]; paired {
			fmt.Fprintf(text, "  %-*s %8.3f %8.3f %+8.3f  %s\n", width, m.label,
				c.Before.Intervals[m.key].Value, c.After.Intervals[m.key].Value, change.Value, change.bounds("%+.3f"))
		}
	}
}

// writeExamples shows the first rows, so that the choice cannot flatter the run.
func (c comparison) writeExamples(text *strings.Builder) {
	for i, before := range c.Before.Answers[:min(len(c.Before.Answers), examplesShown)] {
		question := before.Row // an environment that failed to start has no prompt
		if len(before.Prompt) > 0 {
			question = before.Prompt[len(before.Prompt)-1].Content
		}
		fmt.Fprintf(text, "\n%s\n", console.Line(question, exampleWidth))
		fmt.Fprintf(text, "  before%s\n  after %s\n", before.line(), c.After.Answers[i].line())
	}
}

func (a Answer) line() string {
	completion := ": " + console.Line(a.Completion, exampleWidth)
	if len(a.Rewards) == 0 {
		return completion
	}
	return fmt.Sprintf(" (reward %.3g)%s", a.Reward, completion)
}
