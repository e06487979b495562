package tui

import (
	"slices"

	"lockstep/internal/trace"
)

// The most that a viewer holds at once.
const (
	maxRollouts = 2000
	maxBytes    = 64 << 20
)

// A forest hangs events in the panes' tree. A rollout's line is that of its root trajectory, and a
// sub-agent stands before the step that launched it.
type forest struct {
	panes
	rollouts map[trace.Origin]*shownRollout
	order    []*shownRollout
	bytes    int
	dropped  int
}

type shownRollout struct {
	trace.Rollout
	nodes map[trace.Text]*node // by trajectory
	top   *node
	bytes int
}

func (f *forest) clear() {
	f.panes.clear()
	f.rollouts, f.order, f.bytes, f.dropped = map[trace.Origin]*shownRollout{}, nil, 0, 0
}

func (f *forest) full() bool { return len(f.order) >= maxRollouts || f.bytes >= maxBytes }

// add returns the node that shows the event, or nil.
func (f *forest) add(e trace.Event) *node {
	r := f.rollouts[e.Origin]
	if r != nil && e.Type == trace.Created && r.Find(e.TrajectoryID) != nil { // a resumed run plays it again
		f.remove(r)
		r = nil
	}
	if r == nil {
		r = &shownRollout{Rollout: trace.Rollout{Origin: e.Origin}, nodes: map[trace.Text]*node{}}
	}
	t := r.Apply(e)
	if t == nil {
		return nil
	}
	n := f.nodeOf(r, t)
	r.bytes, f.bytes = r.bytes+e.Size(), f.bytes+e.Size()
	if n == f.chosen {
		f.details = nil
	}
	if e.Type == trace.StepAdded {
		return n.add(stepItem{e.Step, e.StepIndex}, 2*e.StepIndex+1)
	}
	return n
}

func (f *forest) nodeOf(r *shownRollout, t *trace.Trajectory) *node {
	it := trajectoryItem{t, &r.Origin}
	switch {
	case r.nodes[t.ID] != nil:
	case r.top == nil:
		r.top = f.root.add(it, 0)
		r.nodes[t.ID], f.rollouts[r.Origin], f.order = r.top, r, append(f.order, r)
	case t.Parent != nil && r.nodes[t.Parent.ID] != nil:
		r.nodes[t.ID] = r.nodes[t.Parent.ID].add(it, 2*t.Parent.ForkStep)
	default:
		r.nodes[t.ID] = r.top.add(it, 2*len(r.Root().Steps))
	}
	return r.nodes[t.ID]
}

// makeRoom drops the oldest rollouts, but not the one that is being read.
func (f *forest) makeRoom() {
	for (len(f.order) > maxRollouts || f.bytes > maxBytes) && len(f.order) > 2 {
		oldest := f.order[0]
		if f.chosen.within(oldest.top) {
			oldest = f.order[1]
		}
		f.remove(oldest)
		f.dropped++
	}
}

func (f *forest) remove(r *shownRollout) {
	if f.chosen.within(r.top) {
		f.choose(nil)
	}
	r.top.parent = nil
	delete(f.rollouts, r.Origin)
	f.bytes -= r.bytes
	f.order = slices.DeleteFunc(f.order, func(other *shownRollout) bool { return other == r })
	f.root.children = slices.DeleteFunc(f.root.children, func(n *node) bool { return n == r.top })
}

type trajectoryItem struct {
	*trace.Trajectory
	origin *trace.Origin
}

func (t trajectoryItem) label() string {
	if t.Parent == nil && t.origin.Place != "" {
		return t.Label() + "  (" + t.origin.Place + ")"
	}
	return t.Label()
}

func (t trajectoryItem) style() style {
	switch {
	case t.Reward != nil && *t.Reward >= 1:
		return good
	case t.Error != "":
		return bad
	}
	return plain
}

func (t trajectoryItem) fields() []trace.Field {
	return append(t.Details(),
		trace.Field{Name: "trajectory", Text: string(t.ID)}, trace.Field{Name: "file", Text: t.origin.Path})
}

type stepItem struct {
	trace.Step
	index int
}

func (s stepItem) label() string         { return s.Label(s.index) }
func (s stepItem) fields() []trace.Field { return s.Details() }

func (s stepItem) style() style {
	if s.Failed() {
		return warning
	}
	return plain
}
