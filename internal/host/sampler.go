package host

import (
	"context"
	"sync/atomic"

	"lockstep/engine"
	"lockstep/internal/access"
	"lockstep/lora"
)

// Sampler is the base model, or the base with an adapter that never changes. Calls on all samplers share batches.
type Sampler struct {
	host   *Host
	frozen *frozen // nil for the base
	closed atomic.Bool
}

// NewSampler returns a sampler of w, or of the base if w is nil. It does not wait for the device.
func (h *Host) NewSampler(w *lora.Weights) (*Sampler, error) {
	if w == nil {
		return h.openSampler(nil)
	}
	if err := h.check(w, h.snapshotBytes(w.Layout)); err != nil {
		return nil, err
	}
	f, err := h.newFrozen(w, nil)
	if err != nil {
		return nil, err
	}
	return h.openSampler(f)
}

// openSampler takes over a reference to f.
func (h *Host) openSampler(f *frozen) (*Sampler, error) {
	s := &Sampler{host: h, frozen: f}
	if err := h.unlessClosed(func() { h.samplers[s] = struct{}{} }); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Sample is [engine.Engine.Sample]. Once several owners have sampled from the same weights, it reports no cached
// tokens, because that count would let one read another's prompts a token at a time.
func (s *Sampler) Sample(ctx context.Context, r engine.Request) (completions []engine.Completion, err error) {
	owners := &s.host.base
	if s.frozen != nil {
		owners = &s.frozen.audience
	}
	owners.join(access.Owner(ctx))
	err = s.use(ctx, func(snapshot *lora.Snapshot) (err error) {
		completions, err = s.host.engine.Sample(ctx, snapshot, r)
		return err
	})
	if owners.shared() {
		for i := range completions {
			completions[i].Cached = 0
		}
	}
	return completions, err
}

// Score is [engine.Engine.Score].
func (s *Sampler) Score(ctx context.Context, data []engine.Datum) (logprobs [][]float32, err error) {
	err = s.use(ctx, func(snapshot *lora.Snapshot) (err error) {
		logprobs, err = s.host.engine.Score(ctx, snapshot, data)
		return err
	})
	return logprobs, err
}

// Top is [engine.Engine.Top].
func (s *Sampler) Top(ctx context.Context, d engine.Datum, k int) (top [][]engine.Alternative, err error) {
	err = s.use(ctx, func(snapshot *lora.Snapshot) (err error) {
		top, err = s.host.engine.Top(ctx, snapshot, d, k)
		return err
	})
	return top, err
}

// Weights returns the adapter in fp32, or nil for the base.
func (s *Sampler) Weights(ctx context.Context) (w *lora.Weights, err error) {
	err = s.hold(func() (err error) {
		if err = ctx.Err(); err == nil && s.frozen != nil {
			w, err = s.frozen.weights()
		}
		return err
	})
	return w, err
}

// Close frees the adapter once the calls in progress have ended.
func (s *Sampler) Close() {
	if s.closed.Swap(true) {
		return
	}
	if s.frozen != nil {
		s.frozen.release()
	}
	s.host.mutex.Lock()
	defer s.host.mutex.Unlock()
	delete(s.host.samplers, s)
}

// use runs work while the adapter is on the device.
func (s *Sampler) use(ctx context.Context, work func(*lora.Snapshot) error) error {
	return s.hold(func() error {
		if s.frozen == nil {
			return work(nil)
		}
		return s.host.device.use(ctx, &s.frozen.tenant, func() error { return work(s.frozen.snapshot) })
	})
}

// hold runs work on an open sampler, whose weights outlive a Close meanwhile.
func (s *Sampler) hold(work func() error) error {
	if s.closed.Load() {
		return ErrClosed
	}
	if s.frozen != nil {
		if !s.frozen.retain() {
			return ErrClosed
		}
		defer s.frozen.release()
	}
	return work()
}
