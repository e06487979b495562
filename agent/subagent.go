package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
)

// maxLaunchBytes bounds a goal. A child whose goal fills its context costs no step, yet stays in the record.
const maxLaunchBytes = 64 << 10

// family is a trajectory's dealings with its sub-agents.
type family struct {
	children []*trajectory
	active   int      // children that have not ended
	reserved int      // steps, for those
	reports  []report // of launches that have ended and were not yet awaited
	waiting  bool     // for a report, outside the baton's queue
}

// report is what a launch returns.
type report struct {
	id   int
	text string
	err  error
}

// remaining is Platoon's budget. A child's steps count as they happen, besides what is reserved for it.
func (t *trajectory) remaining() int { return t.task.MaxSteps - t.used - t.reserved }

func (f *family) pending() bool { return f.active > 0 || len(f.reports) > 0 }

// Begin launches a sub-agent, which first acts when its parent waits.
func (m *move) Begin(ctx context.Context, id int, name string, arguments json.RawMessage) {
	task, session, err := m.fork(ctx, name, arguments)
	if err != nil {
		m.reports = append(m.reports, report{id: id, err: err})
		return
	}
	// The step that launches it is not in the record yet, and is the one more that is reserved.
	if left := m.remaining(); task.MaxSteps >= left {
		if err := closeSession(session); err != nil {
			m.clock.abort(err)
		}
		text := fmt.Sprintf("Not launched: it asks for %d steps, and you can give %d.", task.MaxSteps, max(left-1, 0))
		m.reports = append(m.reports, report{id: id, text: text})
		return
	}
	child := m.newTrajectory(m.ctx, m.history, task)
	m.children = append(m.children, child)
	m.reserved += task.MaxSteps + 1
	m.active++
	m.running++
	m.baton.enqueue(child.ticket)
	go func() {
		<-child.ticket
		_ = child.play(func(context.Context) (Session, error) { return session, nil }) // the record has the error
		m.childEnded(id, child)
		m.baton.pass()
	}()
}

func (m *move) fork(ctx context.Context, name string, arguments json.RawMessage) (task Task, session Session, err error) {
	switch {
	case name != launchName || m.offer.Subagents == nil:
		return Task{}, nil, fmt.Errorf("there is no function %q", name)
	case len(m.ancestors()) >= MaxDepth:
		return Task{}, nil, fmt.Errorf("sub-agents can be at most %d levels deep", MaxDepth)
	case len(m.record.histories) > MaxSubagents:
		return Task{}, nil, fmt.Errorf("a task can have at most %d sub-agents", MaxSubagents)
	case m.running >= MaxRunning:
		return Task{}, nil, fmt.Errorf("at most %d sub-agents can run at once", MaxRunning)
	case len(arguments) > maxLaunchBytes:
		return Task{}, nil, fmt.Errorf("the arguments of %s have %d bytes; the limit is %d", launchName, len(arguments), maxLaunchBytes)
	}
	if arguments, err = m.offer.Subagents.function().bind(arguments); err != nil {
		return Task{}, nil, err
	}
	err = m.callEnvironment(ctx, func() (err error) {
		if task, session, err = m.offer.Subagents.Fork(ctx, arguments); err == nil && task.MaxSteps < 1 {
			session.Close()
			return errors.New("a sub-agent needs at least 1 step")
		}
		return err
	})
	return task, session, err
}

// childEnded runs on the child's goroutine, while that has the baton.
func (m *move) childEnded(id int, child *trajectory) {
	m.reserved -= child.task.MaxSteps + 1
	m.active--
	m.running--
	m.Children = append(m.Children, Result{Rewards: child.rewards(), Message: child.lastWords()})
	budget := fmt.Sprintf("[It used %d of %d steps. You have %d left.]", child.used, child.task.MaxSteps, max(m.remaining(), 0))
	m.reports = append(m.reports, report{id: id, text: lines(child.lastWords(), budget)})
	if m.waiting {
		m.waiting = false
		m.baton.enqueue(m.ticket)
	}
}

// Await returns the next report. The step's clock stands still meanwhile: children have clocks of their own,
// and one that runs out of time must not take its parent with it.
func (m *move) Await(context.Context) (int, json.RawMessage, error) {
	if len(m.reports) == 0 && m.active > 0 {
		m.clock.pause(m.waitForChild)
	}
	if len(m.reports) == 0 {
		return 0, nil, errors.New("no sub-agent is running")
	}
	next := m.reports[0]
	m.reports = m.reports[1:]
	if next.err != nil {
		return next.id, nil, next.err
	}
	return next.id, json.RawMessage(quote(next.text)), nil
}

func (t *trajectory) waitForChild() {
	t.waiting = true
	t.baton.pass()
	<-t.ticket
}

// stopChildren ends the descendants of a trajectory that is about to end, and waits for them.
func (t *trajectory) stopChildren() {
	t.cancel(errParentEnded)
	for t.active > 0 {
		t.waitForChild()
	}
}
