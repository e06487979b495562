package grpo

import (
	"context"

	"lockstep/internal/schedule"
)

// pipeline plays the plan's batches in order, each as soon as its tokens cannot get too stale. Its methods are
// for the training loop's goroutine, which alone takes and releases snapshots. At most two are alive at once.
type pipeline struct {
	roller    roller
	staleness int
	stop      context.CancelFunc
	begun     chan int // the latest step whose snapshot is in place, until the dispatcher has seen it
	next      chan startedBatch
	older     *snapshot // the one before the newest, which turns may still be using
}

// startedBatch is a link in a queue without a bound. A closed next ends it.
type startedBatch struct {
	wait func() ([]Group, error)
	next chan startedBatch
}

func startPipeline(ctx context.Context, r roller, plan *schedule.Plan, c Config) *pipeline {
	ctx, stop := context.WithCancel(ctx)
	p := &pipeline{roller: r, staleness: c.MaxStaleness, stop: stop, begun: make(chan int, 1), next: make(chan startedBatch, 1)}
	go p.dispatch(ctx, plan, c.StepsDone+1, p.next)
	return p
}

func (p *pipeline) dispatch(ctx context.Context, plan *schedule.Plan, first int, queue chan startedBatch) {
	defer func() { close(queue) }()
	r, begun := p.roller, 0
	for r.step = first; r.step <= plan.Steps() && ctx.Err() == nil; r.step++ {
		for begun == 0 || r.step-begun > p.staleness {
			select {
			case begun = <-p.begun:
			case <-ctx.Done():
				return
			}
		}
		started := startedBatch{wait: r.start(ctx, plan.Batch(r.step)), next: make(chan startedBatch, 1)}
		queue <- started
		queue = started.next
	}
}

// groups has all later turns sampled from s, which it will release, and waits for the batch of the step after s.
// A batch that failed says so only now, so the steps before it are not lost.
func (p *pipeline) groups(ctx context.Context, s *snapshot) ([]Group, error) {
	defer context.AfterFunc(ctx, p.stop)()
	p.older = p.roller.newest.swap(s)
	select {
	case <-p.begun:
	default:
	}
	p.begun <- int(s.version) + 1
	started, ok := <-p.next
	if !ok {
		return nil, ctx.Err()
	}
	p.next = started.next
	groups, err := started.wait()
	if err != nil {
		return nil, err
	}
	// The update and its report need the room of one snapshot.
	p.older.release()
	p.older = nil
	if p.staleness == 0 {
		p.roller.newest.swap(nil).release()
	}
	return groups, nil
}

// close ends the episodes in play, waits for them, and releases the snapshots.
func (p *pipeline) close() {
	p.stop()
	for started, ok := <-p.next; ok; started, ok = <-started.next {
		_, _ = started.wait() // no step will take them
	}
	p.older.release()
	p.roller.newest.swap(nil).release()
}
