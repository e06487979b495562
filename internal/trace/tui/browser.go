package tui

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"lockstep/internal/console"
	"lockstep/internal/trace"
	"lockstep/internal/trace/analysis"
)

// Browser shows the findings of an analysis in groups.
type Browser struct {
	panes
	ctx            context.Context
	title, summary string
	findings       []finding
	clustered      []finding // those that a model may sort
	byCluster      bool
	model          *analysis.Model // nil without one
	asking         bool
	viewer         *Viewer // in front, if it is open
}

// An answerMsg brings a model's answer, as the change that it makes.
type answerMsg struct {
	apply func()
	err   error
}

// NewComparison returns a browser of tasks, by who won them. The model may be nil.
func NewComparison(ctx context.Context, c *analysis.Comparison, bothFailed bool, model *analysis.Model) *Browser {
	b := &Browser{panes: newPanes(), ctx: ctx, summary: c.Summary(), model: model}
	b.title = fmt.Sprintf("compare · %s · A %s · B %s", console.Count(len(c.Pairs), "task"), c.A.Label, c.B.Label)
	for _, p := range c.Pairs {
		b.findings = append(b.findings, pairItem{p})
	}
	for _, p := range c.Differences(bothFailed) {
		b.clustered = append(b.clustered, pairItem{p})
	}
	b.regroup()
	return b
}

// NewErrors returns a browser of issues, by their clusters. The model may be nil.
func NewErrors(ctx context.Context, r *analysis.Report, model *analysis.Model) *Browser {
	b := &Browser{panes: newPanes(), ctx: ctx, summary: r.Summary(), model: model, byCluster: !r.Options.NoCluster}
	b.title = fmt.Sprintf("errors · %s · %s", console.Count(len(r.Issues), "issue"), r.Label)
	for _, i := range r.Issues {
		b.findings = append(b.findings, issueItem{i})
	}
	b.clustered = b.findings
	b.regroup()
	return b
}

// Noting makes the browser open with a failure in sight, if there is one.
func (b *Browser) Noting(err error) *Browser {
	if err != nil {
		b.notice = err.Error()
	}
	return b
}

func (b *Browser) regroup() {
	b.clear()
	label := finding.kind
	if b.byCluster {
		label = func(f finding) string { return *f.cluster() }
	}
	groups := analysis.GroupBy(b.findings, label)
	if len(groups) == 0 {
		groups = []analysis.Group[finding]{{Label: "found"}}
	}
	for _, g := range groups {
		// Outcomes keep their order, and any other group has the order -1.
		parent := b.root.add(groupItem{g, b.summary}, slices.Index(analysis.Outcomes, analysis.Outcome(g.Label)))
		parent.open = len(b.findings)+len(groups) < b.height
		for _, f := range g.Members {
			parent.add(f, 0)
		}
	}
	b.choose(b.root.children[0])
}

// Init implements tea.Model.
func (b *Browser) Init() tea.Cmd { return nil }

// Update implements tea.Model.
func (b *Browser) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	if answer, ok := msg.(answerMsg); ok {
		b.take(answer)
		return b, nil
	}
	if b.viewer != nil {
		return b, b.updateViewer(msg)
	}
	cmd, used := b.update(msg)
	if key, ok := msg.(tea.KeyPressMsg); ok && !used {
		cmd = b.key(key.String())
	}
	return b, cmd
}

func (b *Browser) updateViewer(msg tea.Msg) tea.Cmd {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		b.update(msg)
	case tea.KeyPressMsg:
		if v := b.viewer; !v.typing && (msg.String() == "q" || msg.String() == "esc" && v.pattern == nil) {
			v.stop()
			b.viewer = nil
			return nil
		}
	}
	_, cmd := b.viewer.Update(msg)
	return cmd
}

func (b *Browser) key(key string) tea.Cmd {
	chosen, isFinding := b.chosen.item.(finding)
	switch {
	case key == "g":
		b.byCluster = !b.byCluster
		b.regroup()
	case key == "right":
		b.chosen.open = true
	case (key == "o" || key == "e") && !isFinding:
		b.notice = "choose a line inside a group first"
	case key == "o":
		return b.openViewer(chosen)
	case key != "e" && key != "L" || b.asking:
	case b.model == nil:
		b.notice = "that needs a model: give --analysis-model and --analysis-url"
	case key == "e":
		return b.explain(chosen)
	default:
		return b.cluster()
	}
	return nil
}

func (b *Browser) openViewer(f finding) tea.Cmd {
	warnings, origins := &Warnings{}, f.origins()
	events := func(yield func(trace.Event) bool) {
		for _, side := range slices.Sorted(maps.Keys(origins)) {
			r, err := trace.Load(origins[side])
			if err != nil {
				warnings.Add(err)
				continue
			}
			r.Place = strings.Trim(side+", "+r.Place, ", ")
			if slices.ContainsFunc(r.Events(), func(e trace.Event) bool { return !yield(e) }) {
				return
			}
		}
	}
	b.viewer = NewViewer(b.ctx, ViewerOptions{
		Mode: Show, Name: "q goes back", Warnings: warnings, Events: func(context.Context) iter.Seq[trace.Event] { return events },
	})
	b.viewer.width, b.viewer.height = b.width, b.height
	return b.viewer.Init()
}

func (b *Browser) explain(f finding) tea.Cmd {
	b.asking = true
	ask := f.explainer(b.model)
	return func() tea.Msg {
		text, err := ask(b.ctx)
		return answerMsg{func() { *f.explanation(), b.details = text, nil }, err}
	}
}

func (b *Browser) cluster() tea.Cmd {
	b.asking = true
	var notes []string
	for _, f := range b.clustered {
		notes = append(notes, f.Note())
	}
	return func() tea.Msg {
		labels, err := b.model.Cluster(b.ctx, notes)
		return answerMsg{func() {
			for i, f := range b.clustered {
				*f.cluster() = labels[i]
			}
			b.byCluster = true
			b.regroup()
		}, err}
	}
}

func (b *Browser) take(answer answerMsg) {
	if b.asking = false; answer.err != nil {
		b.notice = answer.err.Error()
	} else {
		answer.apply()
	}
}

// View implements tea.Model.
func (b *Browser) View() tea.View {
	if b.viewer != nil {
		return b.viewer.View()
	}
	title, keys := b.title, "o open  g regroup  "
	if b.asking {
		title = "asking the model · " + title
	}
	if b.model != nil {
		keys += "e explain  L cluster  "
	}
	return b.screen(title, keys)
}
