package cuda

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"lockstep/internal/cuda/driver"
)

// abortGrace is how long a rank that gives up waits for NCCL to stop its kernels.
const abortGrace = 5 * time.Second

var errLeft = errors.New("cuda: this rank has left its group")

// GroupOptions is one rank's place in a group of cards.
type GroupOptions struct {
	ID         []byte // from NewGroupID, the same on all ranks
	Rank, Size int
	GPU        int           // as for Open
	Timeout    time.Duration // of each wait for the other ranks; 0 waits until the context ends
}

// Group joins one card of each process through NCCL. One goroutine at a time calls it, and all ranks make the same
// calls in the same order. After a call has failed, timed out or been cancelled, all later ones fail.
//
// It shares only the card's context with a back end, so both may be in use at once.
type Group struct {
	rank, size int
	timeout    time.Duration
	err        error

	// A thread of its own works on the member, so that even a call that is stuck inside NCCL cannot hold up the caller.
	work chan func(*member)
	left chan error // what the thread met while it released everything
}

// NewGroupID returns the ID of a new group. The process must live until all ranks have joined.
func NewGroupID() ([]byte, error) {
	library, err := loadNCCL()
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	defer library.Free()
	id, err := library.NewID()
	if err != nil {
		return nil, fmt.Errorf("cuda: starting a group: %w", err)
	}
	return id[:], nil
}

// JoinGroup returns once all ranks have joined. Call it before Open, so that the back end does not count the memory
// that NCCL takes as free.
func JoinGroup(ctx context.Context, o GroupOptions) (*Group, error) {
	if len(o.ID) != len(driver.NCCLID{}) {
		return nil, fmt.Errorf("cuda: a group's ID has %d bytes, and this one has %d", len(driver.NCCLID{}), len(o.ID))
	}
	if o.Rank < 0 || o.Rank >= o.Size {
		return nil, fmt.Errorf("cuda: a group of %d has no rank %d", o.Size, o.Rank)
	}
	g := &Group{rank: o.Rank, size: o.Size, timeout: o.Timeout, work: make(chan func(*member)), left: make(chan error, 1)}
	go g.serve()
	if err := g.do(ctx, "joining", func(ctx context.Context, m *member) error { return m.join(ctx, o) }); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *Group) serve() {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	m := &member{rank: g.rank, size: g.size}
	for task := range g.work {
		task(m)
	}
	g.left <- m.release()
}

// do runs one exchange on the group's thread. If it fails, the task may outlive the call.
func (g *Group) do(ctx context.Context, action string, task func(context.Context, *member) error) error {
	if g.err != nil {
		return g.err
	}
	if g.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, g.timeout, fmt.Errorf("another rank has not answered for %v", g.timeout))
		defer cancel()
	}
	done := make(chan error, 1)
	g.work <- func(m *member) { done <- task(ctx, m) }
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		g.err = fmt.Errorf("cuda: rank %d of %d, %s: %w", g.rank, g.size, action, err)
		_ = g.leave() // the first failure is the one to report
	}
	return g.err
}

func (g *Group) leave() error {
	g.err = cmp.Or(g.err, errLeft)
	close(g.work)
	select {
	case err := <-g.left:
		return err
	case <-time.After(abortGrace):
		return fmt.Errorf("cuda: NCCL has not released the card within %v", abortGrace)
	}
}

// Rank counts from 0.
func (g *Group) Rank() int { return g.rank }

// Size is the number of ranks.
func (g *Group) Size() int { return g.size }

// Sum adds count float32 values over all ranks, in place. addr is on the rank's card, and no work on it is pending.
func (g *Group) Sum(ctx context.Context, addr uintptr, count int) error {
	require(count >= 0, "Sum of %d values", count)
	return g.do(ctx, "adding gradients", func(ctx context.Context, m *member) error { return m.sum(ctx, addr, count) })
}

// AllGather returns every rank's bytes, which may differ in length.
func (g *Group) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	lengths, err := g.gatherLengths(ctx, len(mine))
	if err != nil {
		return nil, err
	}
	all := make([][]byte, g.size)
	for done, longest := 0, slices.Max(lengths); done < longest; {
		size := min(longest-done, exchangeBytes/g.size)
		pieces, err := g.gather(ctx, window(mine, done, size), size)
		if err != nil {
			return nil, err
		}
		for rank, length := range lengths {
			all[rank] = append(all[rank], window(pieces, rank*size, min(size, max(length-done, 0)))...)
		}
		done += size
	}
	return all, nil
}

// Broadcast returns rank 0's data on every rank.
func (g *Group) Broadcast(ctx context.Context, data []byte) ([]byte, error) {
	lengths, err := g.gatherLengths(ctx, len(data))
	if err != nil {
		return nil, err
	}
	if g.rank != 0 {
		data = make([]byte, lengths[0])
	}
	for piece := range slices.Chunk(data, exchangeBytes) {
		staged := slices.Clone(piece) // for a task that outlives the call
		if err := g.do(ctx, "broadcasting", func(ctx context.Context, m *member) error { return m.broadcast(ctx, staged) }); err != nil {
			return nil, err
		}
		if g.rank != 0 {
			copy(piece, staged)
		}
	}
	return data, nil
}

func (g *Group) gatherLengths(ctx context.Context, mine int) ([]int, error) {
	const size = 8
	all, err := g.gather(ctx, binary.LittleEndian.AppendUint64(nil, uint64(mine)), size)
	var lengths []int
	for length := range slices.Chunk(all, size) {
		lengths = append(lengths, int(binary.LittleEndian.Uint64(length)))
	}
	return lengths, err
}

// gather returns each rank's piece, padded to size, side by side.
func (g *Group) gather(ctx context.Context, piece []byte, size int) ([]byte, error) {
	all := make([]byte, g.size*size)
	copy(all[g.rank*size:], piece)
	if err := g.do(ctx, "gathering", func(ctx context.Context, m *member) error { return m.allGather(ctx, all) }); err != nil {
		return nil, err
	}
	return all, nil
}

// window returns as much of data[start:start+size] as there is.
func window(data []byte, start, size int) []byte {
	return data[min(start, len(data)):min(start+size, len(data))]
}

// Close leaves the group after a clean end on all ranks. A group that has failed has left already.
func (g *Group) Close() error {
	if g.err != nil {
		return nil //nolint:nilerr // the call that failed has reported it
	}
	if err := g.do(context.Background(), "leaving", func(ctx context.Context, m *member) error { return m.finish(ctx) }); err != nil {
		return err
	}
	return g.leave()
}

// Abort ends this process, which the driver cleans up after. Any goroutine may call it. Unless their launcher ends
// them first, the other ranks fail at their next call.
func (g *Group) Abort(code int) { os.Exit(code) }
