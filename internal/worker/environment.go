package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Class names an environment that is written in Python.
type Class struct {
	File    string          `json:"-"`      // in the project; with a Module, what errors call that
	Source  []byte          `json:"-"`      // of File, without a Module
	Module  string          `json:"module"` // to import, or ""
	Name    string          `json:"name"`
	Options json.RawMessage `json:"options"` // the constructor's keyword arguments, or nil
}

// An Environment is the workers that have imported a Class. It is safe for concurrent use.
type Environment struct {
	crew *crew
	size int

	mu       sync.Mutex
	benches  []*bench
	lastSeat int
}

// A bench is one worker and the seats in it.
type bench struct {
	ready  chan struct{} // closed once worker or err is set
	worker *process
	err    error
	seats  int // the Environment's mutex guards it
}

// StartEnvironment imports and checks a class in a first worker, and returns lockstep_contract.py's description
// of it. Of the options it uses Dir, Python, Secrets, Output and Blanker.
func StartEnvironment(ctx context.Context, o Options, class Class) (*Environment, json.RawMessage, error) {
	o.Output = SharedOutput(o.Output)
	p := newPool(o, &code{})
	l := load{File: class.File, Source: class.Source, Tools: true, Secrets: o.Secrets, ResultLimit: MaxResultBytes, Class: &class}
	e := &Environment{crew: newCrew(p, l, 0, shareAlways)}
	worker, found, err := e.crew.spawn(ctx)
	var wishes struct {
		Processes int `json:"max_processes"`
	}
	if err == nil {
		err = json.Unmarshal([]byte(found.Result), &wishes)
	}
	if err != nil {
		p.Close()
		return nil, nil, err
	}
	first := &bench{ready: make(chan struct{}), worker: worker}
	close(first.ready)
	e.benches, e.size = []*bench{first}, wishes.Processes
	return e, json.RawMessage(found.Result), nil
}

// Close fails the calls in progress and returns when every process is gone.
func (e *Environment) Close() { e.crew.pool.Close() }

// A Seat is a thread in one worker, where the instances of one rollout live.
//
// It has the worker to itself until the class's max_processes are all in use, so a crash costs only its
// neighbours, if any. A worker with a stuck call gets no new seats, and is killed when its last one is left.
type Seat struct {
	environment *Environment
	bench       *bench
	number      int
	frozen      atomic.Bool // the worker did not answer a check
}

// Seat returns a seat in the emptiest worker. The caller leaves it.
func (e *Environment) Seat(ctx context.Context) (*Seat, error) {
	s := e.reserve()
	select {
	case <-s.bench.ready:
		if s.bench.err != nil {
			return nil, s.bench.err
		}
		return s, nil
	case <-ctx.Done():
		s.vacate()
		return nil, context.Cause(ctx)
	}
}

func (e *Environment) reserve() *Seat {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.benches = slices.DeleteFunc(e.benches, (*bench).spoilt)
	if len(e.benches) < e.size && !slices.ContainsFunc(e.benches, func(b *bench) bool { return b.seats == 0 }) {
		added := &bench{ready: make(chan struct{})}
		e.benches = append(e.benches, added)
		go func() {
			defer close(added.ready)
			added.worker, _, added.err = e.crew.spawn(e.crew.pool.life)
		}()
	}
	emptiest := slices.MinFunc(e.benches, func(a, b *bench) int { return a.seats - b.seats })
	emptiest.seats++
	e.lastSeat++
	return &Seat{environment: e, bench: emptiest, number: e.lastSeat}
}

func (b *bench) spoilt() bool {
	select {
	case <-b.ready:
		return b.err != nil || !b.worker.usable()
	default:
		return false
	}
}

// Leave must be called once, after the seat's last call.
func (s *Seat) Leave() {
	if !s.frozen.Load() {
		ctx, cancel := context.WithTimeout(context.Background(), exitGrace)
		defer cancel()
		_, _ = s.Call(ctx, "leave") // a worker that fails at this has nothing left to free
	}
	s.vacate()
}

func (s *Seat) vacate() {
	s.environment.mu.Lock()
	defer s.environment.mu.Unlock()
	b := s.bench
	if b.seats--; b.seats == 0 && b.spoilt() && b.err == nil {
		b.worker.kill(errFrozen)
	}
}

// Call runs one of lockstep_environment.py's operations, and returns its result or a *Failure. When ctx
// ends, the call is given up, and the failure says where it was.
func (s *Seat) Call(ctx context.Context, operation string, arguments ...any) (json.RawMessage, error) {
	c, worker := s.environment.crew, s.bench.worker
	input, err := json.Marshal(append([]any{}, arguments...))
	if s.frozen.Load() {
		err = errFrozen
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return nil, c.pool.failure(c.load.File, err)
	}
	f := worker.send(request{Call: &invocation{Name: operation, Seat: s.number, Input: string(input)}})
	var silence <-chan time.Time
	for ended := ctx.Done(); ; {
		select {
		case <-ended:
			worker.write(request{ID: f.id, Check: true}) // with no limit given, this expires it
			ended, silence = nil, time.After(checkGrace)
		case <-silence:
			s.frozen.Store(true)
			worker.retire()
			return nil, c.pool.failure(c.load.File, fmt.Errorf("%w: %w", errFrozen, context.Cause(ctx)))
		case answer, alive := <-f.replies:
			position := cmp.Or(answer.Position, c.load.File)
			switch {
			case !alive:
				return nil, c.pool.unavailable(worker.lastWords(c.load.File))
			case answer.Kind == kindExpired:
				return nil, c.pool.failure(position, fmt.Errorf("still running: %w", context.Cause(ctx)))
			case answer.Kind == kindFailed:
				return nil, c.pool.failure(position, errors.New(answer.Error))
			case answer.Kind == kindDone:
				return json.RawMessage(answer.Result), nil
			}
		}
	}
}

func (p *process) retire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.retired = true
}

// lastWords says where and why a process that is gone ended.
func (p *process) lastWords(file string) (position string, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.position, file), p.cause
}
