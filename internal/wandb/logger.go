package wandb

import (
	"context"
	"fmt"
	"sync"
	"time"

	"lockstep/internal/console"
	"lockstep/internal/project"
)

const (
	firstRetry = 30 * time.Second // after a worker has failed; the pause doubles each time
	lastRetry  = 10 * time.Minute
	stopWait   = 5 * time.Second // the longest wait of a run that was told to stop
)

// Options describes a run to log.
type Options struct {
	Python   string        // from [FindPython]
	Folder   string        // of the run
	Settings project.WandB // with the mode that is in force, and an id
	Config   project.Config
	Console  *console.Console
}

// Logger keeps a worker going for one run. Nil logs nothing.
type Logger struct {
	options Options
	kill    context.CancelFunc
	closing chan struct{}
	done    chan struct{}
	changed chan struct{} // holds a token when the worker has yet to hear of progress
	warned  sync.Once

	mu       sync.Mutex
	progress progress
}

// progress is all that the worker is told of a run after its start.
type progress struct {
	Step     int  `json:"step"`      // the last whose lines are all in the logs
	ExitCode *int `json:"exit_code"` // set once the run has ended
}

// Start returns at once. The logs must not be rewound after it.
func Start(o Options) *Logger {
	ctx, kill := context.WithCancel(context.Background())
	l := &Logger{options: o, kill: kill, closing: make(chan struct{}), done: make(chan struct{}), changed: make(chan struct{}, 1)}
	go l.supervise(ctx)
	return l
}

// Advance says that a step and its evaluations are in the logs. It never waits.
func (l *Logger) Advance(step int) {
	if l != nil {
		l.update(func(p *progress) { p.Step = step })
	}
}

func (l *Logger) update(change func(*progress)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.progress)
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *Logger) current() progress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.progress
}

// Close gives the worker wandb.finish_timeout to send the rest, or less once ctx has ended, and then kills it.
func (l *Logger) Close(ctx context.Context, failed bool) {
	if l == nil {
		return
	}
	defer l.kill()
	exitCode := 0
	if failed {
		exitCode = 1
	}
	l.update(func(p *progress) { p.ExitCode = &exitCode })
	close(l.closing)
	began, deadline := time.Now(), time.After(l.options.Settings.FinishTimeout)
	var stopped <-chan time.Time
	for stop := ctx.Done(); ; {
		cause := "the run's end (wandb.finish_timeout)"
		select {
		case <-l.done:
			return
		case <-stop:
			stop, stopped = nil, time.After(stopWait)
			continue
		case <-stopped:
			cause = "the run was stopped"
		case <-deadline:
		}
		l.warn(fmt.Errorf("it had not taken everything %v after %s", time.Since(began).Round(time.Second), cause))
		l.kill()
		<-l.done
		return
	}
}

// supervise replaces a worker that fails. The run's end gets one more try.
func (l *Logger) supervise(ctx context.Context) {
	defer close(l.done)
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		lastTry := l.current().ExitCode != nil
		err := l.runWorker(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		l.warn(err)
		if lastTry {
			return
		}
		select {
		case <-l.closing:
		case <-time.After(pause):
		}
	}
}

func (l *Logger) warn(err error) {
	l.warned.Do(func() {
		l.options.Console.Printf("warning: W&B: %v\n  Training is not affected. The logs keep every step, and resuming the run, "+
			"even a finished one, sends what W&B lacks.", err)
	})
}
