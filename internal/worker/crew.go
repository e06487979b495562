package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"lockstep/internal/platform"
)

// importTimeout allows for large libraries on a slow disk.
const importTimeout = 5 * time.Minute

// sharing says when a worker with an unfinished call may take another.
type sharing int

const (
	shareNever sharing = iota
	shareWhileWaiting
	shareAlways
)

// A crew is the workers that have imported one file.
type crew struct {
	pool     *Pool
	load     load
	sharing  sharing
	turns    chan struct{} // holds a token for each worker that is taken
	idle     chan *process // workers that can take a call
	solitary *crew         // runs the calls that are suspected of having ended a worker
}

func newCrew(p *Pool, l load, size int, s sharing) *crew {
	return &crew{pool: p, load: l, sharing: s, turns: make(chan struct{}, size), idle: make(chan *process, size)}
}

// hire starts the first worker, and returns what it found in the file.
func (c *crew) hire(ctx context.Context) (reply, error) {
	worker, found, err := c.spawn(ctx)
	if err == nil {
		c.idle <- worker
	}
	return found, err
}

// take returns an idle worker, or a new one. The caller gives it back.
func (c *crew) take(ctx context.Context) (*process, error) {
	select {
	case c.turns <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	for {
		select {
		case worker := <-c.idle:
			if worker.usable() {
				return worker, nil
			}
		default:
			// The import goes on if this caller leaves, because the next one needs it too.
			worker, _, err := c.spawn(c.pool.life)
			if err != nil {
				<-c.turns
			}
			return worker, err
		}
	}
}

func (c *crew) giveBack(worker *process) {
	c.idle <- worker
	<-c.turns
}

func (c *crew) spawn(ctx context.Context) (*process, reply, error) {
	worker, err := c.launch()
	if err != nil {
		return nil, reply{}, c.cannotImport("", err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, importTimeout, fmt.Errorf("timed out after %v", importTimeout))
	defer cancel()
	defer context.AfterFunc(ctx, func() { worker.kill(context.Cause(ctx)) })()
	worker.write(modules(c.load))
	importing := worker.send(request{Load: &c.load})
	for {
		answer, alive := importing.next(nil)
		switch {
		case !alive:
			return nil, reply{}, c.cannotImport(worker.position, worker.cause)
		case answer.Kind == kindDone:
			c.warn(answer.Skipped)
			return worker, answer, nil
		case answer.final():
			worker.dismiss()
			return nil, reply{}, c.pool.unavailable(cmp.Or(answer.Position, c.load.File), errors.New(answer.Error))
		}
	}
}

func (c *crew) cannotImport(position string, cause error) error {
	failure := c.pool.unavailable(cmp.Or(position, c.load.File), fmt.Errorf("cannot be imported: %w", cause))
	failure.advice = c.pool.options.Python + " must be Python 3.9 or later; LOCKSTEP_PYTHON chooses another"
	if c.load.Sandboxed {
		failure.advice = "the sandbox needs Python 3.9 or later as " + c.pool.options.Python
	}
	return failure
}

// warn prints each warning once, however many sandboxes have it.
func (c *crew) warn(skipped []string) {
	for _, text := range skipped {
		if _, printed := c.pool.code.warned.LoadOrStore(text, true); !printed {
			_, _ = fmt.Fprintf(c.pool.options.Output, "warning: skipped in the sandbox: %s\n", oneLine(text))
		}
	}
}

// launch starts a process that ends with the pool at the latest.
func (c *crew) launch() (*process, error) {
	p := c.pool
	p.launching.RLock()
	defer p.launching.RUnlock()
	if p.life.Err() != nil {
		return nil, errClosed
	}
	worker, err := startProcess(command(p.options), p.options.Output, p.options.Blanker, c.load)
	if err != nil {
		return nil, err
	}
	p.running.Go(func() {
		defer context.AfterFunc(p.life, worker.dismiss)()
		<-worker.gone
	})
	return worker, nil
}

func command(o Options) *exec.Cmd {
	// Flags rather than variables, because a sandbox has its own environment.
	argv := []string{o.Python, "-B", "-u", "-X", "utf8", "-c", bootstrapSource}
	var cmd *exec.Cmd
	if o.Launch != nil {
		cmd = o.Launch(argv...)
	} else {
		cmd = exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = o.Dir, environment(o.Secrets)
	}
	if cmd.SysProcAttr == nil {
		// In its own session a worker does not get the terminal's Ctrl-C: the trainer decides when it ends.
		platform.Detach(cmd)
	}
	return cmd
}

// environment lists later what takes precedence.
func environment(secrets map[string]string) []string {
	// A fixed hash seed gives sets the same order in every worker.
	env := []string{"PYTHONHASHSEED=0", "PYTHONUTF8=1"}
	for name, value := range secrets {
		env = append(env, name+"="+value)
	}
	env = append(env, os.Environ()...)
	return append(env, "PYTHONDONTWRITEBYTECODE=1", "PYTHONUNBUFFERED=1")
}
