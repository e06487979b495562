package host

import (
	"context"

	"lockstep/engine"
	"lockstep/lora"
)

// Trainer is an adapter in training. Its calls run one at a time, so each trainer has at most one in the
// engine's queue, and trainers take turns however many calls each makes.
type Trainer struct {
	host    *Host
	life    context.Context // ends with Close
	end     context.CancelFunc
	turn    chan struct{} // holds a value during a call, and guards the fields below
	learner *learner      // nil once closed
	frozen  *frozen       // of the present weights, if any; it holds no reference
}

// NewTrainer goes on from s, with a fresh optimizer if s has no moments. It does not wait for the device.
func (h *Host) NewTrainer(s *lora.State) (*Trainer, error) {
	l, err := h.newLearner(s, 0)
	if err != nil {
		return nil, err
	}
	t := &Trainer{host: h, turn: make(chan struct{}, 1), learner: l}
	t.life, t.end = context.WithCancel(context.Background())
	if err := h.unlessClosed(func() { h.trainers[t] = struct{}{} }); err != nil {
		t.Close()
		return nil, err
	}
	return t, nil
}

// ForwardBackward is [engine.Trainer.ForwardBackward].
func (t *Trainer) ForwardBackward(ctx context.Context, data []engine.Datum, loss engine.Loss) (result engine.Result, err error) {
	err = t.use(ctx, func(ctx context.Context, l *learner) (err error) {
		l.accumulated = l.accumulated || loss != nil
		result, err = l.trainer.ForwardBackward(ctx, data, loss)
		return err
	})
	return result, err
}

// OptimStep is [engine.Trainer.OptimStep].
func (t *Trainer) OptimStep(ctx context.Context, o engine.AdamW) (stats engine.Stats, err error) {
	err = t.use(ctx, func(ctx context.Context, l *learner) (err error) {
		l.state, t.frozen = nil, nil
		if stats, err = l.trainer.OptimStep(ctx, o); err == nil {
			l.accumulated = false
		}
		return err
	})
	return stats, err
}

// State returns the weights and the optimizer. The accumulated gradient is not part of it.
func (t *Trainer) State(ctx context.Context) (s *lora.State, err error) {
	err = t.use(ctx, func(ctx context.Context, l *learner) (err error) {
		s, err = l.trainer.State(ctx)
		return err
	})
	return s, err
}

// Freeze returns a sampler of the present weights. If the device has room, it reads the trainer's own
// snapshot, so that the engine can reuse its forward pass. Samplers with no step between them share all memory.
func (t *Trainer) Freeze(ctx context.Context) (s *Sampler, err error) {
	err = t.use(ctx, func(ctx context.Context, l *learner) (err error) {
		if t.frozen == nil || !t.frozen.retain() {
			if t.frozen, err = l.freeze(ctx); err != nil {
				return err
			}
		}
		s, err = t.host.openSampler(t.frozen)
		return err
	})
	return s, err
}

// Load starts again from s, as NewTrainer does, and drops the accumulated gradient. If it fails, nothing changes.
func (t *Trainer) Load(ctx context.Context, s *lora.State) error {
	return t.inTurn(ctx, func(context.Context) error {
		l, err := t.host.newLearner(s, t.learner.hostBytes)
		if err != nil {
			return err
		}
		t.host.device.discard(&t.learner.tenant)
		t.learner, t.frozen = l, nil
		return nil
	})
}

// Close ends the calls in progress and frees the trainer. Its samplers stay open.
func (t *Trainer) Close() {
	t.end()
	t.turn <- struct{}{}
	defer func() { <-t.turn }()
	if t.learner == nil {
		return
	}
	t.host.device.discard(&t.learner.tenant)
	_ = t.host.memory.resize(t.learner.hostBytes, 0)
	t.learner, t.frozen = nil, nil
	t.host.mutex.Lock()
	defer t.host.mutex.Unlock()
	delete(t.host.trainers, t)
}

// use runs work in turn, while the adapter is on the device.
func (t *Trainer) use(ctx context.Context, work func(context.Context, *learner) error) error {
	return t.inTurn(ctx, func(ctx context.Context) error {
		return t.host.device.use(ctx, &t.learner.tenant, func() error { return work(ctx, t.learner) })
	})
}

// inTurn runs work after the earlier calls, with a context that Close ends too.
func (t *Trainer) inTurn(ctx context.Context, work func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if t.life.Err() != nil {
		return ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.life, cancel)()
	err := work(ctx)
	if err != nil && t.life.Err() != nil {
		return ErrClosed
	}
	return err
}
