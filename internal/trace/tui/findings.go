package tui

import (
	"cmp"
	"context"
	"fmt"

	"lockstep/internal/trace"
	"lockstep/internal/trace/analysis"
)

// A finding is a pair or an issue.
type finding interface {
	item
	storedItem
	Note() string
	origins() map[string]trace.Origin // by side
	kind() string                     // its group, where clusters are not shown
	cluster() *string
	explanation() *string
	// explainer returns a call that shares nothing with the screen.
	explainer(*analysis.Model) func(context.Context) (string, error)
}

type pairItem struct{ *analysis.Pair }

func (p pairItem) label() string        { return p.Label() }
func (p pairItem) kind() string         { return string(p.Outcome) }
func (p pairItem) cluster() *string     { return &p.Cluster }
func (p pairItem) explanation() *string { return &p.Analysis }

func (p pairItem) style() style {
	return map[analysis.Outcome]style{analysis.ABetter: bad, analysis.BBetter: good, analysis.Unmatched: faint}[p.Outcome]
}

func (p pairItem) fields() []trace.Field {
	return []trace.Field{
		{Name: "task", Text: p.Task}, {Name: "result", Text: p.kind() + "; " + p.Cluster}, {Name: "analysis", Text: p.Analysis},
	}
}

func (p pairItem) storedFields() (fields []trace.Field) {
	for i, a := range []*analysis.Attempt{p.A, p.B} {
		if a != nil {
			fields = append(fields, rolloutField(fmt.Sprintf("%c, where %s succeeded", 'A'+i, a), a.Origin))
		}
	}
	return fields
}

func (p pairItem) origins() map[string]trace.Origin {
	origins := map[string]trace.Origin{}
	for side, a := range map[string]*analysis.Attempt{"A": p.A, "B": p.B} {
		if a != nil {
			origins[side] = a.Origin
		}
	}
	return origins
}

func (p pairItem) explainer(m *analysis.Model) func(context.Context) (string, error) {
	pair := *p.Pair
	return func(ctx context.Context) (string, error) { return m.ExplainPair(ctx, &pair) }
}

type issueItem struct{ *analysis.Issue }

func (i issueItem) label() string        { return i.Label() }
func (i issueItem) style() style         { return plain }
func (i issueItem) kind() string         { return trace.Brief(i.Task, 200) }
func (i issueItem) cluster() *string     { return &i.Cluster }
func (i issueItem) explanation() *string { return &i.Analysis }

func (i issueItem) origins() map[string]trace.Origin { return map[string]trace.Origin{"": i.Origin} }

func (i issueItem) fields() []trace.Field {
	return []trace.Field{
		{Name: i.Title, Text: cmp.Or(i.Reason, i.Cluster)}, {Name: "analysis", Text: i.Analysis}, {Name: "file", Text: i.Source},
	}
}

func (i issueItem) storedFields() []trace.Field {
	return []trace.Field{rolloutField("rollout", i.Origin)}
}

func (i issueItem) explainer(m *analysis.Model) func(context.Context) (string, error) {
	issue := *i.Issue
	return func(ctx context.Context) (string, error) { return m.ExplainIssue(ctx, &issue) }
}

func rolloutField(name string, at trace.Origin) trace.Field {
	r, err := trace.Load(at)
	if err != nil {
		return trace.Field{Name: "error", Text: err.Error()}
	}
	return trace.Field{Name: name, Text: r.String()}
}

type groupItem struct {
	analysis.Group[finding]
	summary string
}

func (g groupItem) label() string { return fmt.Sprintf("%d  %s", len(g.Members), g.Label) }
func (g groupItem) style() style  { return bold }

func (g groupItem) fields() []trace.Field { return []trace.Field{{Name: "group", Text: g.Label}} }

func (g groupItem) storedFields() []trace.Field {
	return []trace.Field{{Name: "summary", Text: g.summary}}
}
