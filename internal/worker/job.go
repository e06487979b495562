package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// checkGrace is how long a worker has to answer a check before it counts as frozen.
	checkGrace = 2 * time.Second
	// maxUnexplained bounds the attempts on workers that die although no call has begun.
	maxUnexplained = 3
)

var (
	errFrozen     = errors.New("the Python process stopped answering")
	errUnconfined = errors.New("the function has sandbox=True, so it runs only in a sandbox")
)

// A job is a call of a reward or a tool.
type job struct {
	name     string
	input    any
	position string // of the function
	sandbox  bool
	limit    time.Duration
	setting  string // what sets the limit
}

// call waits for the job's reply. The job is watched to its end even if the caller leaves.
func (c *crew) call(ctx context.Context, j job) (reply, error) {
	if j.sandbox && !c.load.Sandboxed {
		return reply{}, c.pool.failure(j.position, errUnconfined)
	}
	input, err := json.Marshal(j.input)
	if err != nil {
		return reply{}, c.pool.failure(j.position, err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.pool.life, func() { cancel(errClosed) })()
	var answer reply
	finished := make(chan error, 1)
	go func() {
		var err error
		answer, err = c.run(ctx, j, &invocation{Name: j.name, Limit: j.limit.Seconds(), Input: string(input)})
		finished <- err
	}()
	select {
	case err := <-finished:
		return answer, err
	case <-ctx.Done():
		return reply{}, c.pool.failure(j.position, context.Cause(ctx))
	}
}

// run tries workers until one answers, or until the job is to blame for the end of one.
func (c *crew) run(ctx context.Context, j job, call *invocation) (reply, error) {
	for unexplained := 0; ; {
		if cause := cmp.Or(context.Cause(c.pool.life), context.Cause(ctx)); cause != nil {
			return reply{}, c.pool.failure(j.position, cause)
		}
		worker, err := c.take(ctx)
		if err != nil {
			if ctx.Err() != nil {
				continue
			}
			return reply{}, err
		}
		f, answer, answered := c.attempt(worker, call, j.limit)
		if answered {
			return answer, c.verdict(j, answer)
		}
		switch f.blame {
		case blameShared:
			c = cmp.Or(c.solitary, c)
		case blameNobody:
			unexplained++
		case blameOthers, blameThis:
		}
		if f.blame == blameThis && errors.Is(worker.cause, errFrozen) {
			return reply{}, c.verdict(j, reply{Kind: kindExpired, Position: worker.position})
		}
		if f.blame == blameThis {
			return reply{}, c.pool.failure(cmp.Or(worker.position, j.position), worker.cause)
		}
		if unexplained == maxUnexplained {
			return reply{}, c.pool.unavailable(j.position, worker.cause)
		}
	}
}

// attempt returns the worker's final reply, or false if the worker ended first.
func (c *crew) attempt(worker *process, call *invocation, limit time.Duration) (*flight, reply, bool) {
	giveBack := sync.OnceFunc(func() { c.giveBack(worker) })
	defer giveBack()
	f := worker.send(request{Call: call})
	if c.sharing == shareAlways {
		giveBack()
	}
	clock := time.NewTimer(limit)
	defer clock.Stop()
	for checking := false; ; {
		answer, alive := f.next(clock.C)
		switch {
		case !alive, answer.final():
			return f, answer, alive
		case answer.Kind == kindWaiting:
			if c.sharing == shareWhileWaiting {
				giveBack()
			}
		case answer.Kind == kindExtended:
			checking = false
			clock.Reset(seconds(answer.Remaining))
		case checking:
			worker.killIfOverdue(f, limit)
			clock.Reset(checkGrace)
		default:
			checking = true
			worker.write(request{ID: f.id, Check: true})
			clock.Reset(checkGrace)
		}
	}
}

// verdict turns a final reply into an error, if it is one.
func (c *crew) verdict(j job, answer reply) error {
	position := cmp.Or(answer.Position, j.position)
	switch answer.Kind {
	case kindExpired:
		failure := c.pool.failure(position, fmt.Errorf("timed out after %v", j.limit))
		failure.TimedOut, failure.advice = true, j.setting+" sets the limit"
		return failure
	case kindFailed:
		return c.pool.failure(position, errors.New(answer.Error))
	}
	return nil
}
