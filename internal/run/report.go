package run

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"lockstep/internal/console"
)

const (
	examplesShown = 4
	exampleWidth  = 200
	nameWidth     = 60
)

// figure is one line of a table.
type figure struct {
	name  string
	value float64
}

// figures returns the loss, or each reward's mean and, if there are several, their total's.
func (r *Report) figures() []figure {
	if r.Scores == nil {
		return []figure{{"loss", float64(*r.Loss)}}
	}
	var figures []figure
	for _, name := range slices.Sorted(maps.Keys(r.Rewards)) {
		figures = append(figures, figure{console.Line(name, nameWidth), float64(r.Rewards[name])})
	}
	if len(figures) != 1 {
		figures = append(figures, figure{"total reward", float64(r.RewardMean)})
	}
	return figures
}

func (r *Report) headline() string {
	var parts []string
	for _, f := range r.figures() {
		parts = append(parts, fmt.Sprintf("%s %.3f", f.name, f.value))
	}
	return strings.Join(parts, ", ")
}

func (r *Report) title() string {
	title := fmt.Sprintf("%d rows of %s", r.Rows, console.Escape(r.File))
	switch {
	case r.Scores == nil:
		return title
	case r.Samples == 1 && r.Temperature == 0:
		return title + ", answered greedily"
	}
	return fmt.Sprintf("%s, %d samples each at temperature %g", title, r.Samples, r.Temperature)
}

// String returns the report as a table.
func (r *Report) String() string {
	figures := r.figures()
	if r.Scores != nil {
		for _, k := range slices.Sorted(maps.Keys(r.PassAtK)) {
			figures = append(figures, figure{fmt.Sprint("pass@", k), r.PassAtK[k]})
		}
		figures = append(figures, figure{"truncated", float64(r.Truncated) / float64(len(r.Answers))})
	}
	var text strings.Builder
	fmt.Fprintln(&text, r.title())
	for _, f := range figures {
		fmt.Fprintf(&text, "  %-*s %8.3f\n", widest(figures), f.name, f.value)
	}
	return text.String()
}

func widest(figures []figure) int {
	width := 0
	for _, f := range figures {
		width = max(width, len([]rune(f.name)))
	}
	return width
}

// comparison is eval.json: the same held-out rows before and after training.
type comparison struct {
	Before *Report `json:"before"`
	After  *Report `json:"after"`
}

func (c comparison) String() string {
	before, after := c.Before.figures(), c.After.figures()
	width := widest(before)
	var text strings.Builder
	fmt.Fprintf(&text, "Held out: %s\n", c.Before.title())
	fmt.Fprintf(&text, "  %-*s %8s %8s %8s\n", width, "", "before", "after", "change")
	for i, old := range before {
		now := after[i].value
		fmt.Fprintf(&text, "  %-*s %8.3f %8.3f %+8.3f\n", width, old.name, old.value, now, now-old.value)
	}
	if c.Before.Scores != nil {
		c.writeExamples(&text)
	}
	return text.String()
}

// writeExamples shows the first rows, so that the choice cannot flatter the run.
func (c comparison) writeExamples(text *strings.Builder) {
	for i, before := range c.Before.Answers[:min(len(c.Before.Answers), examplesShown)] {
		after := c.After.Answers[i]
		fmt.Fprintf(text, "\n%s\n", console.Line(before.Prompt[len(before.Prompt)-1].Content, exampleWidth))
		fmt.Fprintf(text, "  before (reward %.3g): %s\n", before.Reward, console.Line(before.Completion, exampleWidth))
		fmt.Fprintf(text, "  after  (reward %.3g): %s\n", after.Reward, console.Line(after.Completion, exampleWidth))
	}
}
