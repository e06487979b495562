// Package worker runs the functions of a project's rewards.py in a pool of Python processes.
//
// Invariants:
//   - Whatever a function does (raise, hang, crash, print, read its input), it costs that one call.
//     A worker that did not answer is replaced.
//   - No process that a worker started outlives it, Close, or this process, even after SIGKILL. Outside
//     Linux this covers the worker's process group only.
//   - Every worker runs the text that rewards.py had at Start, on its main thread, one call at a time.
//   - The workers need the standard library of Python 3.9 and write nothing into the project.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"time"
	"unicode"
)

// File is the name of the file in a project that defines rewards.
const File = "rewards.py"

// importTimeout allows for large libraries on a slow disk.
const importTimeout = 5 * time.Minute

var errClosed = errors.New("the reward workers have been stopped")

// Options configures a Pool.
type Options struct {
	Dir     string            // the project's folder: the working directory, and importable
	Timeout time.Duration     // for a call whose decorator sets none; 0 means a minute
	Secrets map[string]string // args.secrets, and defaults for the environment
	Output  io.Writer         // receives what the code prints; nil discards it
	Size    int               // the most workers; 0 means one a core, from 4 to 16
}

// Pool starts workers as calls need them. It is safe for concurrent use.
type Pool struct {
	options   Options
	python    string
	source    []byte
	functions map[string]Function

	life   context.Context // ends at Close
	end    context.CancelCauseFunc
	closed sync.Once
	turns  chan struct{} // holds a token for each call in progress
	idle   chan *process
}

// Start imports the project's rewards.py in a first worker.
func Start(ctx context.Context, o Options) (*Pool, error) {
	source, err := os.ReadFile(filepath.Join(o.Dir, File))
	if err != nil {
		return nil, err
	}
	python, err := FindPython(o.Dir)
	if err != nil {
		return nil, err
	}
	o.Timeout = cmp.Or(o.Timeout, time.Minute)
	o.Size = cmp.Or(o.Size, min(max(runtime.GOMAXPROCS(0), 4), 16))
	if o.Output != nil {
		o.Output = &lockedWriter{w: o.Output}
	}
	p := &Pool{
		options: o,
		python:  python,
		source:  source,
		turns:   make(chan struct{}, o.Size),
		idle:    make(chan *process, o.Size),
	}
	first, functions, err := p.spawn(ctx)
	if err != nil {
		return nil, err
	}
	p.functions = functions
	p.idle <- first
	p.life, p.end = context.WithCancelCause(context.Background())
	return p, nil
}

// Functions returns the rewards by name. The caller must not change the map.
func (p *Pool) Functions() map[string]Function {
	return p.functions
}

// Call returns a finite score, or an error of one line that starts with a position in the project's
// code. Time spent waiting for a worker does not count against the function's timeout.
func (p *Pool) Call(ctx context.Context, call Call) (float64, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(p.life, func() { cancel(errClosed) })()
	select {
	case p.turns <- struct{}{}:
		defer func() { <-p.turns }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	worker, err := p.take(ctx)
	if err != nil {
		return 0, err
	}
	function := p.functions[call.Name]
	limit := cmp.Or(time.Duration(function.Timeout*float64(time.Second)), p.options.Timeout)
	ctx, stopClock := context.WithTimeoutCause(ctx, limit,
		fmt.Errorf("timed out after %v (rollout.reward_timeout or @reward(timeout=...) sets the limit)", limit))
	defer stopClock()
	answer, err := worker.exchange(ctx, request{Call: &call})
	if err == nil {
		p.idle <- worker
	}
	return answer.Value, p.failure(answer, err, function.Position)
}

// take returns an idle worker, or a new one.
func (p *Pool) take(ctx context.Context) (*process, error) {
	for ctx.Err() == nil {
		select {
		case worker := <-p.idle:
			if worker.alive() {
				return worker, nil
			}
			worker.stop()
		default:
			worker, _, err := p.spawn(ctx)
			return worker, err
		}
	}
	return nil, context.Cause(ctx)
}

func (p *Pool) spawn(ctx context.Context) (*process, map[string]Function, error) {
	worker, err := startProcess(p.python, p.options)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot start Python for %s (LOCKSTEP_PYTHON chooses another): %w", File, err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, importTimeout, fmt.Errorf("timed out after %v", importTimeout))
	defer cancel()
	answer, err := worker.exchange(ctx, request{Load: &load{Source: p.source, Secrets: p.options.Secrets}})
	switch {
	case err != nil:
		err = fmt.Errorf("importing with %s (LOCKSTEP_PYTHON chooses another; 3.9 or later): %w", p.python, err)
	case answer.Error != "":
		worker.close()
	default:
		return worker, answer.Functions, nil
	}
	return nil, nil, p.failure(answer, err, File)
}

// failure puts a position before what went wrong, if anything did.
func (p *Pool) failure(answer reply, err error, fallback string) error {
	if answer.Error != "" {
		err = errors.New(oneLine(answer.Error))
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", filepath.Join(p.options.Dir, cmp.Or(answer.Position, fallback, File)), err)
}

// Close fails the calls in progress and returns when every process is gone.
func (p *Pool) Close() {
	p.closed.Do(func() {
		p.end(errClosed)
		for range cap(p.turns) {
			p.turns <- struct{}{}
		}
		var closing sync.WaitGroup
		for len(p.idle) > 0 {
			closing.Go((<-p.idle).close)
		}
		closing.Wait()
	})
}

// oneLine keeps a message that quotes the model's text from moving the terminal's cursor.
func oneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
}

// lockedWriter lets the workers share a writer, and keeps its failure from becoming theirs.
type lockedWriter struct {
	mu sync.Mutex
	w  io.Writer
}

func (l *lockedWriter) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = l.w.Write(text)
	return len(text), nil
}
