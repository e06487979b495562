package worker

import (
	"errors"
	"slices"
	"time"
)

// blame says whose fault it was that a worker ended before it answered a request.
type blame int

const (
	blameNobody blame = iota // no call had begun
	blameOthers
	blameShared // this call's or another's
	blameThis
)

// A flight is a request that has no final reply yet.
type flight struct {
	id      int
	replies chan reply // closed if the worker ends first

	// The process's mutex guards these.
	started time.Time
	waiting bool
	blame   blame // set before replies is closed
}

// next returns the next reply, an empty one if the clock strikes first, or false if the worker ended.
func (f *flight) next(clock <-chan time.Time) (reply, bool) {
	select {
	case answer, alive := <-f.replies:
		return answer, alive
	case <-clock:
		return reply{}, true
	}
}

func (p *process) send(r request) *flight {
	f := &flight{replies: make(chan reply, 3)} // room for waiting, extended and the final one
	p.mu.Lock()
	if p.flights == nil {
		p.mu.Unlock()
		close(f.replies)
		return f
	}
	p.lastID++
	f.id, r.ID = p.lastID, p.lastID
	p.flights[f.id] = f
	p.mu.Unlock()
	p.allowance.refill()
	p.write(r)
	return f
}

func (p *process) deliver(answer reply) {
	p.mu.Lock()
	defer p.mu.Unlock()
	f := p.flights[answer.ID]
	switch {
	case f == nil, errors.Is(p.cause, errNoise):
		return
	case answer.Kind == kindStarted:
		f.started = time.Now()
		return
	case answer.Kind == kindWaiting:
		f.waiting = true
	case answer.final():
		delete(p.flights, f.id)
		p.retired = p.retired || answer.Stuck
		if p.retired && len(p.flights) == 0 && !p.seated {
			p.killLocked(errFrozen)
		}
	}
	select {
	case f.replies <- answer:
	default:
		p.killLocked(errNoise)
	}
}

// suspects returns the calls whose code may be running now. The caller holds the mutex.
func (p *process) suspects() []*flight {
	var begun []*flight
	for _, f := range p.flights {
		if f.started.IsZero() {
			continue
		}
		if !p.threaded && !f.waiting {
			return []*flight{f} // it has had the main thread ever since it began
		}
		begun = append(begun, f)
	}
	return begun
}

// killIfOverdue is for a worker that has not answered a check of f. If another call is known to be the
// cause, that one may use the rest of its own time.
func (p *process) killIfOverdue(f *flight, limit time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.flights[f.id] == nil {
		return
	}
	suspects := p.suspects()
	if len(suspects) == 0 || slices.Contains(suspects, f) && time.Since(f.started) >= limit {
		p.killLocked(errFrozen)
	}
}

// ground ends the flights of a worker that is gone. The caller holds the mutex.
func (p *process) ground() {
	suspects := p.suspects()
	for _, f := range p.flights {
		switch {
		case len(suspects) == 0:
			f.blame = blameNobody
		case !slices.Contains(suspects, f):
			f.blame = blameOthers
		case len(suspects) > 1 || p.retired: // in a retired worker, an expired call may still be running
			f.blame = blameShared
		default:
			f.blame = blameThis
		}
		close(f.replies)
	}
	p.flights = nil
}
