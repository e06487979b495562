package ranks

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"
	"unsafe"
)

// InProcess returns the ranks of a job that lives in this process, a goroutine each, for tests.
// Abort fails the others' calls and ends the calling goroutine.
func InProcess(size int, timeout time.Duration) []Group {
	job := &inProcessJob{timeout: timeout, mail: make([][]chan any, size)}
	job.alive, job.fail = context.WithCancelCause(context.Background())
	groups := make([]Group, size)
	for rank := range size {
		groups[rank] = inProcessRank{job, rank}
		for range size {
			job.mail[rank] = append(job.mail[rank], make(chan any, 2)) // a sender is at most one call ahead
		}
	}
	return groups
}

type inProcessJob struct {
	timeout time.Duration
	mail    [][]chan any // by receiver, then by sender
	alive   context.Context
	fail    context.CancelCauseFunc
}

type inProcessRank struct {
	*inProcessJob
	rank int
}

func (g inProcessRank) Rank() int    { return g.rank }
func (g inProcessRank) Size() int    { return len(g.mail) }
func (g inProcessRank) Close() error { return nil }

func (g inProcessRank) Abort(code int) {
	g.fail(fmt.Errorf("rank %d ended the job with code %d", g.rank, code))
	runtime.Goexit()
}

func (g inProcessRank) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	return exchange(ctx, g, mine)
}

func (g inProcessRank) Broadcast(ctx context.Context, data []byte) ([]byte, error) {
	all, err := exchange(ctx, g, data)
	if err != nil {
		return nil, err
	}
	return all[0], nil
}

func (g inProcessRank) Sum(ctx context.Context, addr uintptr, count int) error {
	values := unsafe.Slice(*(**float32)(unsafe.Pointer(&addr)), count)
	all, err := exchange(ctx, g, values)
	if err != nil {
		return err
	}
	copy(values, all[0])
	for _, theirs := range all[1:] {
		for i := range values {
			values[i] += theirs[i]
		}
	}
	return nil
}

// exchange gives every rank a copy of mine, and returns theirs.
func exchange[T any](ctx context.Context, g inProcessRank, mine []T) ([][]T, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, g.timeout, fmt.Errorf("no answer from the other ranks within %v", g.timeout))
	defer cancel()
	if ctx.Err() != nil {
		g.fail(context.Cause(ctx))
	}
	if g.alive.Err() != nil {
		return nil, context.Cause(g.alive)
	}
	for _, inbox := range g.mail {
		inbox[g.rank] <- slices.Clone(mine)
	}
	all := make([][]T, g.Size())
	for sender, letters := range g.mail[g.rank] {
		select {
		case <-ctx.Done():
			g.fail(context.Cause(ctx))
		case <-g.alive.Done():
		case letter := <-letters:
			all[sender] = letter.([]T)
			continue
		}
		if len(letters) == 0 { // what was sent before a failure still counts
			return nil, context.Cause(g.alive)
		}
		all[sender] = (<-letters).([]T)
	}
	return all, nil
}
