package mpi

// #include "library.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"
	"unsafe"
)

const (
	busyWait     = 2 * time.Millisecond   // polling without a pause, enough for a piece when all ranks are there
	longestPause = 2 * time.Millisecond   // between later polls
	outputGrace  = 200 * time.Millisecond // for the launcher to pass on what was printed before an abort
	closingPause = 200 * time.Millisecond // for all ranks to leave their last collective
	abortGrace   = 3 * time.Second        // for the library to end the job, before this process just exits
)

// World is all the ranks that the launcher started. It has the methods of ranks.Group.
type World struct {
	Library string // the file that was loaded

	rank, size int
	timeout    time.Duration
	connected  func()
	calls      chan func() // for the thread that talks to the library
	usable     context.Context
	fail       context.CancelCauseFunc
	staging    staging
}

// Init loads the library and waits for all ranks to do the same.
func Init(ctx context.Context, o Options) (*World, error) {
	w := &World{timeout: o.Timeout, connected: o.Connected, calls: make(chan func(), 1)}
	w.usable, w.fail = context.WithCancelCause(context.Background())
	go w.serve()
	for _, name := range o.Private {
		hideVariable(name)
	}
	err := w.blocking(ctx, func() (err error) {
		if w.Library, err = load(o); err != nil {
			return err
		}
		var rank, size C.int
		if code := C.library_init(&rank, &size); code != 0 {
			return fmt.Errorf("%s did not start: MPI error %d", w.Library, code)
		}
		w.rank, w.size = int(rank), int(size)
		w.staging = newStaging(w.size)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return w, nil
}

// Rank counts from 0.
func (w *World) Rank() int { return w.rank }

// Size is the number of ranks.
func (w *World) Size() int { return w.size }

// Close waits for all ranks to close.
func (w *World) Close() error {
	defer w.fail(errors.New("MPI has been closed"))
	// Over TCP, MPICH's Finalize awaits an answer from each rank that it has sent to, and then stops answering.
	// So every rank sends to every other first, and none asks while another could still answer from that call.
	ctx := context.Background()
	err := w.collective(ctx, func() error { return w.finish(ctx, C.library_greet_all(unsafe.Pointer(&w.staging.bytes[0]))) })
	if err != nil {
		return err
	}
	time.Sleep(closingPause)
	return w.blocking(ctx, func() error { return failure(C.library_finalize()) })
}

// Abort asks the launcher to end all ranks, and does not return. Any goroutine may call it.
func (w *World) Abort(code int) {
	w.fail(errors.New("the job is being ended"))
	time.Sleep(outputGrace)
	go func() { w.calls <- func() { C.library_abort(C.int(code)) } }()
	time.Sleep(abortGrace)
	os.Exit(code)
}

func (w *World) serve() {
	runtime.LockOSThread()
	for call := range w.calls {
		call()
	}
}

// start runs call on the library's thread.
func (w *World) start(call func() error) <-chan error {
	result := make(chan error, 1)
	w.calls <- func() {
		err := call()
		w.connected()
		result <- err
	}
	return result
}

// blocking makes a call that MPI has no way to poll, and abandons it if it takes too long.
func (w *World) blocking(ctx context.Context, call func() error) error {
	select {
	case err := <-w.start(call):
		return err
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(w.timeout):
		return w.silence()
	}
}

// collective makes a call that waits only in finish. Its failure is that of all later ones.
func (w *World) collective(ctx context.Context, call func() error) error {
	if ctx.Err() != nil {
		w.fail(ctx.Err())
	}
	if w.usable.Err() != nil {
		return context.Cause(w.usable)
	}
	err := <-w.start(call)
	if err != nil {
		w.fail(err)
	}
	return err
}

// finish polls the collective whose start returned code.
func (w *World) finish(ctx context.Context, code C.int) error {
	var done C.int
	for began := time.Now(); code == 0; {
		if code = C.library_poll(&done); code != 0 || done != 0 {
			break
		}
		switch waited := time.Since(began); {
		case ctx.Err() != nil:
			return ctx.Err()
		case w.usable.Err() != nil:
			return context.Cause(w.usable)
		case waited > w.timeout:
			return w.silence()
		case waited > busyWait:
			time.Sleep(min(waited/16, longestPause))
		}
	}
	return failure(code)
}

func (w *World) silence() error {
	return fmt.Errorf("another rank is dead or stuck: no answer within %v (--rank-timeout)", w.timeout)
}
