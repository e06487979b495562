package ranks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"lockstep/internal/mpi"
)

// GPUs is NCCL and the cards, which this package may not import.
type GPUs interface {
	Count() (int, error)
	// NewID makes a group's id. This process must live until all have joined.
	NewID() ([]byte, error)
	Join(ctx context.Context, id []byte, rank, size, gpu int, timeout time.Duration) (Group, error)
}

// Options is how a process joins its job.
type Options struct {
	Timeout time.Duration
	GPUs    GPUs
}

// Member is one rank of a job.
type Member struct {
	Group
	Place

	options   Options
	sumsOnGPU bool
}

// Join finds the other ranks that mpirun or srun started. It returns nil for a process that is
// alone. It must be called before any child process starts.
func Join(ctx context.Context, o Options) (*Member, error) {
	l, err := findLauncher(os.Getenv)
	if l == nil {
		return nil, err
	}
	group, library, err := startMPI(ctx, mpi.Options{
		Families: l.families, Library: os.Getenv(mpi.LibraryVariable), Timeout: o.Timeout,
		Private: launcherVariables(), Connected: hideDescriptors,
	})
	if err != nil {
		return nil, fmt.Errorf("started by %s: %w", l.name, err)
	}
	if err := l.checkSize(library, group.Size()); err != nil {
		return nil, err
	}
	place, err := findPlace(ctx, group)
	if err != nil {
		return nil, err
	}
	return &Member{Group: group, Place: place, options: o}, nil
}

// UseDevice must be called on all ranks once each knows its kind of device, and before it plans that
// device's memory, of which NCCL takes some. It refuses ranks that chose different kinds, and for
// GPUs it hands Sum to NCCL. It may be called again.
func (m *Member) UseDevice(ctx context.Context, onGPU bool) error {
	kind := "the CPU"
	if onGPU {
		kind = "a GPU"
	}
	kinds, err := m.AllGather(ctx, []byte(kind))
	if err != nil {
		return err
	}
	if other := slices.IndexFunc(kinds, func(k []byte) bool { return !slices.Equal(k, kinds[0]) }); other >= 0 {
		return Agreed(fmt.Errorf("rank 0 would compute on %s and rank %d on %s: start one rank for each GPU, or give --device cpu",
			kinds[0], other, kinds[other]))
	}
	switch {
	case onGPU == m.sumsOnGPU:
		return nil
	case onGPU:
		return m.startNCCL(ctx)
	}
	return Agreed(errors.New("these ranks are joined by their GPUs, so they cannot compute on the CPU"))
}

func (m *Member) startNCCL(ctx context.Context) (err error) {
	var id []byte
	if m.Rank() == 0 {
		if id, err = m.options.GPUs.NewID(); err != nil {
			return err
		}
	}
	if id, err = m.Broadcast(ctx, id); err != nil {
		return err
	}
	cards, err := m.options.GPUs.Join(ctx, id, m.Rank(), m.Size(), m.GPU, m.options.Timeout)
	if err != nil {
		return err
	}
	hideDescriptors()
	m.Group, m.sumsOnGPU = withGPUSums{m.Group, cards}, true
	return nil
}

// withGPUSums leaves all but the sums to MPI.
type withGPUSums struct {
	Group
	cards Group
}

func (g withGPUSums) Sum(ctx context.Context, addr uintptr, count int) error {
	return g.cards.Sum(ctx, addr, count)
}

func (g withGPUSums) Close() error {
	if err := g.cards.Close(); err != nil {
		return err
	}
	return g.Group.Close()
}

type agreedError struct{ error }

func (e agreedError) Unwrap() error { return e.error }

// Agreed marks an error that all ranks return at the same point, so that the job can close in good
// order and report it once. Agreed(nil) is nil.
func Agreed(err error) error {
	if err == nil {
		return nil
	}
	return agreedError{err}
}

// IsAgreed says whether err is, or wraps, one that Agreed marked.
func IsAgreed(err error) bool {
	_, marked := errors.AsType[agreedError](err)
	return marked
}
