package ranks

import (
	"context"
	"time"
)

// DefaultTimeout is how long a rank waits for the others, unless it is told otherwise.
const DefaultTimeout = 30 * time.Minute

// Group is this process's place among those of one job. One goroutine at a time calls it, and all
// ranks make the same calls in the same order. A call that has waited for longer than the group's
// timeout, or whose ctx ends, fails, and so do all later ones. Waiting does not keep a core busy.
type Group interface {
	Rank() int
	Size() int
	// AllGather returns what each rank gave, in the order of the ranks. The lengths may differ.
	AllGather(ctx context.Context, mine []byte) ([][]byte, error)
	// Broadcast returns what rank 0 gave, which may be gigabytes.
	Broadcast(ctx context.Context, data []byte) ([]byte, error)
	// Sum adds count float32 values over all ranks, in place, and all get the same bits. addr is in
	// the memory of the rank's device: outside the Go heap on the CPU, or a CUDA address on which no
	// work is pending.
	Sum(ctx context.Context, addr uintptr, count int) error
	// Close follows a clean end on all ranks.
	Close() error
	// Abort ends the whole job, and does not return.
	Abort(code int)
}
