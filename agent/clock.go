package agent

import (
	"context"
	"fmt"
	"time"
)

// timeout is the cause of a context that ran out of time.
type timeout struct {
	what  string
	limit time.Duration
}

func (t timeout) Error() string { return fmt.Sprintf("%s timed out after %v", t.what, t.limit) }

// clock is a time limit that can be paused.
type clock struct {
	abort context.CancelCauseFunc // ends the context at once
	timer *time.Timer             // nil without a limit
	end   time.Time
}

// startClock returns a context that ends after limit, unless that is 0. The caller stops the clock.
func startClock(ctx context.Context, what string, limit time.Duration) (context.Context, *clock) {
	ctx, abort := context.WithCancelCause(ctx)
	c := &clock{abort: abort, end: time.Now().Add(limit)}
	if limit > 0 {
		c.timer = time.AfterFunc(limit, func() { abort(timeout{what, limit}) })
	}
	return ctx, c
}

// pause does not charge the time that wait takes.
func (c *clock) pause(wait func()) {
	running := c.timer != nil && c.timer.Stop()
	left := time.Until(c.end)
	wait()
	if running {
		c.end = time.Now().Add(left)
		c.timer.Reset(left)
	}
}

func (c *clock) stop() {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.abort(nil)
}
