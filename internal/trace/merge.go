package trace

import (
	"cmp"
	"iter"
	"slices"
)

// Events streams what has been written so far: a run's steps in order, and within each, files merged by time.
func (s Source) Events(yield func(Event) bool) {
	for p := range s.parts {
		events := s.merged(p)
		if p.log != nil {
			events = eventsOf(p.log.readOn)
		}
		for e := range events {
			if !yield(e) {
				return
			}
		}
	}
}

// EventsByRollout streams what has been written so far, one whole rollout after another.
func (s Source) EventsByRollout(yield func(Event) bool) {
	eventsOf(func(yield func(record) bool) {
		s.Rollouts(func(r *Rollout) bool { return yield(record{whole: r}) })
	})(yield)
}

func eventsOf(records iter.Seq[record]) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		for r := range records {
			for _, e := range r.events() {
				if !yield(e) {
					return
				}
			}
		}
	}
}

// A strand is a file in a merge. It is opened only when the merge reaches the time of its first
// event, so that no more files are open than rollouts ran at once.
type strand struct {
	path string
	time float64 // of head, or of the first event
	head Event
	next func() (Event, bool)
	stop func()
}

func (s Source) merged(p part) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		queue := s.strands(p.files)
		defer func() {
			for _, f := range queue {
				f.stop()
			}
		}()
		for len(queue) > 0 {
			f, more := queue[0], false
			if f.next == nil {
				f.next, f.stop = iter.Pull(eventsOf(s.records(f.path, p.place)))
			} else if !yield(f.head) {
				return
			}
			if f.head, more = f.next(); !more {
				queue = queue[1:]
				continue
			}
			// It stays ahead of its equals, which keeps a file without times in one piece.
			f.time = f.head.Time
			place, _ := slices.BinarySearchFunc(queue[1:], f, byTime)
			copy(queue, queue[1:place+1])
			queue[place] = f
		}
	}
}

func (s Source) strands(files []string) []*strand {
	s.Warn = func(error) {} // the merge reads these lines again
	var queue []*strand
	for _, path := range files {
		f := &strand{path: path, stop: func() {}}
		for first := range s.records(path, "") {
			f.time = first.event.Time
			break
		}
		queue = append(queue, f)
	}
	slices.SortStableFunc(queue, byTime)
	return queue
}

func byTime(a, b *strand) int { return cmp.Compare(a.time, b.time) }
