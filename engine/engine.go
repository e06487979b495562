package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// ErrClosed is returned by calls on an engine that was closed.
var ErrClosed = errors.New("the engine is closed")

// Engine is a base model on a device.
type Engine struct {
	device kernels.Backend
	config model.Config
	memory MemoryPlan

	// Only the engine's goroutine uses these.
	model     *transformer.Model
	plan      kernels.Plan
	headPlan  kernels.Plan   // nil without Limits.Head
	workspace kernels.Buffer // pages while sampling, activations while scoring or training
	adapters  *lora.Store
	sampler   *sampler
	tape      *tape // the latest, or nil

	loadMutex  sync.Mutex
	latestLoad Load

	calls   chan func()
	closing chan struct{}
	stopped chan struct{}
	close   sync.Once
}

// New plans the memory, loads the weights and starts the engine. The engine is the device's only
// user until it is closed; closing the device is left to the caller.
func New(device kernels.Backend, config model.Config, weights model.Source, limits Limits) (*Engine, error) {
	memory, err := PlanMemory(device, config, limits)
	if err != nil {
		return nil, err
	}
	return start(device, config, weights, memory)
}

func start(device kernels.Backend, config model.Config, weights model.Source, memory MemoryPlan) (*Engine, error) {
	e := &Engine{
		device:   device,
		config:   config,
		memory:   memory,
		adapters: lora.NewStore(device, memory.Adapters),
		calls:    make(chan func()),
		closing:  make(chan struct{}),
		stopped:  make(chan struct{}),
	}
	if err := e.allocate(weights); err != nil {
		e.free()
		return nil, err
	}
	e.sampler = newSampler(e)
	e.publishLoad()
	go e.serve()
	return e, nil
}

func (e *Engine) allocate(weights model.Source) (err error) {
	if e.model, err = transformer.Load(e.device, e.config, weights, e.memory.Context); err != nil {
		return err
	}
	if e.plan, err = e.device.NewPlan(e.memory.planLimits(e.config)); err != nil {
		return err
	}
	if e.memory.Head {
		if e.headPlan, err = e.device.NewPlan(e.memory.headLimits(e.config)); err != nil {
			return err
		}
	}
	if e.workspace, err = e.device.Alloc(e.memory.Workspace); err != nil {
		return fmt.Errorf("allocating the workspace: %w; set a lower memory limit", err)
	}
	return e.device.Sync()
}

func (e *Engine) free() {
	e.adapters.Close()
	if e.workspace.Size > 0 {
		e.device.Free(e.workspace)
	}
	if e.plan != nil {
		e.plan.Free()
	}
	if e.headPlan != nil {
		e.headPlan.Free()
	}
	if e.model != nil {
		e.model.Free()
	}
}

// Close fails the calls in progress and frees the engine's memory, adapters and snapshots included.
func (e *Engine) Close() {
	e.close.Do(func() { close(e.closing) })
	<-e.stopped
}

// Config returns the base model's shape.
func (e *Engine) Config() model.Config { return e.config }

// Sites returns the projections that an adapter can target, for lora.New and lora.Read.
func (e *Engine) Sites() []lora.Site { return e.config.Sites() }

// Memory returns the plan that the engine follows, with its device and its limits.
func (e *Engine) Memory() MemoryPlan { return e.memory }

// NewSnapshot puts a copy of w on the device for sampling and scoring. Release it when done with it.
func (e *Engine) NewSnapshot(ctx context.Context, w *lora.Weights) (s *lora.Snapshot, err error) {
	if err := e.checkWeights(w); err != nil {
		return nil, err
	}
	err = e.do(ctx, func() (err error) {
		s, err = lora.NewSnapshot(e.adapters, w)
		return err
	})
	return s, err
}

func (e *Engine) checkWeights(w *lora.Weights) error {
	l := w.Layout
	if len(w.Values) != l.Size {
		return fmt.Errorf("the adapter has %d values, but its layout has %d", len(w.Values), l.Size)
	}
	if l.Rank > e.memory.Rank {
		return fmt.Errorf("the adapter has rank %d, but memory was planned for rank %d: raise Limits.Rank", l.Config.Rank, e.memory.Rank)
	}
	if l.AdaptsHead() && !e.memory.Head {
		return fmt.Errorf("the adapter changes %s, but memory was not planned for that: set Limits.Head", lora.Head)
	}
	if !l.Fits(e.Sites()) {
		return errors.New("the adapter was made for another model: create or read it with this engine's Sites")
	}
	return nil
}

// retain keeps s alive for a call, whatever its owner does meanwhile.
func (e *Engine) retain(s *lora.Snapshot) error {
	if s != nil && !e.adapters.Retain(s) {
		return errors.New("the snapshot was released, or belongs to another engine")
	}
	return nil
}

// do runs work on the engine's goroutine, between two sampling steps, and waits for it.
func (e *Engine) do(ctx context.Context, work func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	select {
	case e.calls <- func() { err := work(); e.publishLoad(); done <- err }:
		return <-done
	case <-ctx.Done():
		return ctx.Err()
	case <-e.closing:
		return ErrClosed
	}
}

// serve is the engine's goroutine. It takes every waiting call before each sampling step, so that
// concurrent requests join one batch.
func (e *Engine) serve() {
	defer close(e.stopped)
	for e.interrupted(context.Background()) == nil {
		select {
		case call := <-e.calls:
			call()
			continue
		default:
		}
		if e.sampler.busy() {
			e.sampler.step()
			e.publishLoad()
			continue
		}
		select {
		case call := <-e.calls:
			call()
		case <-e.adapters.Released():
			e.collect()
			e.publishLoad()
		case <-e.closing:
		}
	}
	e.sampler.close()
	e.free()
}

// interrupted says why long work should stop, if it should.
func (e *Engine) interrupted(ctx context.Context) error {
	select {
	case <-e.closing:
		return ErrClosed
	default:
		return ctx.Err()
	}
}
