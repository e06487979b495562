package tui

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"lockstep/internal/console"
	"lockstep/internal/trace"
)

// Mode says how a viewer takes in events.
type Mode string

// The modes are named like their commands.
const (
	Tail   Mode = "tail"   // as they come, following the newest
	Replay Mode = "replay" // one at a time, following the newest
	Show   Mode = "show"   // at once, as many as fit
)

// readAhead is how many events are taken in between two drawings, at most.
const readAhead = 512

// ViewerOptions describes a viewer.
type ViewerOptions struct {
	Mode     Mode
	Name     string
	Events   func(context.Context) iter.Seq[trace.Event] // called again for each restart
	Delay    time.Duration
	Warnings *Warnings
}

// Viewer is the tree of rollouts, trajectories and steps.
type Viewer struct {
	ViewerOptions
	forest
	ctx context.Context

	feed    chan trace.Event
	stop    context.CancelFunc
	queue   []trace.Event // read, and not yet shown
	reading bool
	ended   bool

	paused  bool
	owed    int // events to show even if paused, or before the next beat
	beat    int // the one that is awaited; others are stale
	shown   int
	noticed int // warnings
}

type (
	eventsMsg struct {
		feed   chan trace.Event
		events []trace.Event
		ended  bool
	}
	beatMsg int
)

// NewViewer returns a viewer that reads until ctx ends.
func NewViewer(ctx context.Context, o ViewerOptions) *Viewer {
	v := &Viewer{ViewerOptions: o, ctx: ctx, forest: forest{panes: newPanes()}, stop: func() {}}
	v.restart()
	return v
}

// Init implements tea.Model.
func (v *Viewer) Init() tea.Cmd { return tea.Batch(v.advance(), v.nextBeat()) }

// restart reads from the beginning, and asks for the first event.
func (v *Viewer) restart() {
	v.stop()
	v.clear()
	ctx, stop := context.WithCancel(v.ctx)
	feed := make(chan trace.Event, readAhead)
	v.feed, v.stop, v.queue, v.reading, v.ended, v.shown, v.owed, v.moved = feed, stop, nil, false, false, 0, 1, false
	go func() {
		defer close(feed)
		for e := range v.Events(ctx) {
			select {
			case feed <- e:
			case <-ctx.Done():
				return
			}
		}
	}()
}

// read waits for one event, and then briefly for more, so that a backlog is not drawn event by event.
func read(feed chan trace.Event) tea.Cmd {
	return func() tea.Msg {
		msg := eventsMsg{feed: feed}
		var enough <-chan time.Time
		for len(msg.events) < readAhead {
			select {
			case e, open := <-feed:
				if msg.ended = !open; msg.ended {
					return msg
				}
				if msg.events = append(msg.events, e); enough == nil {
					enough = time.After(30 * time.Millisecond)
				}
			case <-enough:
				return msg
			}
		}
		return msg
	}
}

func (v *Viewer) timed() bool { return v.Mode == Replay && v.Delay > 0 }

func (v *Viewer) nextBeat() tea.Cmd {
	if v.beat++; !v.timed() || v.paused || v.ended && len(v.queue) == 0 {
		return nil
	}
	beat := beatMsg(v.beat)
	return tea.Tick(v.Delay, func(time.Time) tea.Msg { return beat })
}

// Update implements tea.Model.
func (v *Viewer) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	cmd, used := v.update(msg)
	if used {
		return v, cmd
	}
	switch msg := msg.(type) {
	case eventsMsg:
		if msg.feed == v.feed {
			v.queue, v.ended, v.reading = msg.events, msg.ended, false
		}
	case beatMsg:
		if int(msg) == v.beat {
			v.owed, cmd = 1, v.nextBeat()
		}
	case tea.KeyPressMsg:
		cmd = v.playKey(msg.String())
	}
	return v, tea.Batch(cmd, v.advance())
}

func (v *Viewer) playKey(key string) tea.Cmd {
	switch {
	case key == "space":
		if v.paused = !v.paused; v.pageEnds() {
			v.clear()
		}
	case key == "right" && v.Mode == Show && v.chosen != nil:
		v.chosen.open = true
	case key == "right" || key == "n":
		v.paused, v.moved = true, false
		v.owed++
	case key == "r":
		v.restart()
		v.paused = v.Mode == Replay
	case key == "f":
		v.moved = false
		return nil
	default:
		return nil
	}
	return v.nextBeat()
}

// pageEnds reports that the next event would make `show` drop a rollout that nobody has seen.
func (v *Viewer) pageEnds() bool {
	return v.Mode == Show && v.full() && len(v.queue) > 0 && v.rollouts[v.queue[0].Origin] == nil
}

// advance shows the events that are due, and asks for more.
func (v *Viewer) advance() tea.Cmd {
	var newest *node
	for len(v.queue) > 0 && (v.owed > 0 || !v.paused && !v.timed()) {
		if v.pageEnds() {
			v.paused, v.notice = true, "this is as much as fits: space shows the next rollouts"
			break
		}
		if n := v.add(v.queue[0]); n != nil {
			newest = n
		}
		v.queue, v.owed, v.shown = v.queue[1:], max(v.owed-1, 0), v.shown+1
	}
	v.settle(newest)
	if len(v.queue) > 0 || v.reading || v.ended {
		return nil
	}
	v.reading = true
	return read(v.feed)
}

func (v *Viewer) settle(newest *node) {
	if v.Mode != Show {
		if newest.within(v.root) && !v.moved {
			v.choose(newest)
			newest.open = true
		}
		v.makeRoom()
	}
	if v.chosen == nil && len(v.order) > 0 {
		v.choose(v.order[0].top)
		v.chosen.open = true
	}
	if first, _ := v.Warnings.List(); len(first) > v.noticed {
		v.noticed, v.notice = len(first), first[len(first)-1]
	}
}

// View implements tea.Model.
func (v *Viewer) View() tea.View {
	keys := "space pause  n next  r restart  f follow  "
	if v.Mode == Show {
		keys = ""
	}
	return v.screen(v.title(), keys)
}

func (v *Viewer) title() string {
	parts := []string{string(v.Mode), v.state(), console.Count(len(v.order), "rollout"), console.Count(v.shown, "event")}
	if v.dropped > 0 {
		parts = append(parts, fmt.Sprintf("%d older let go", v.dropped))
	}
	if _, count := v.Warnings.List(); count > 0 {
		parts = append(parts, console.Count(count, "warning"))
	}
	return strings.Join(append(parts, v.Name), " · ")
}

func (v *Viewer) state() string {
	switch {
	case v.ended && len(v.queue) == 0:
		return "end"
	case v.paused:
		return "paused"
	case v.shown == 0:
		return "waiting"
	}
	return map[Mode]string{Tail: "live", Replay: "playing", Show: "reading"}[v.Mode]
}
