package server

import (
	"context"
	"net/http"
	"time"
)

// launch starts f's work on a sampler's weights, unless the request is a retry. The caller holds the mutex.
func (s *Server) launch(p *sampler, f *future, work func(context.Context, *weights) (any, error)) error {
	if p.session.futures[f.id] != nil {
		return nil
	}
	f.session = p.session
	ceiling := s.limits.QueueBytes / 2
	if f.bytes > ceiling { // it would be told to try again for as long as anyone else has work
		return invalid("the request and its result could take %d bytes, but the limit is %d: split it, or lower max_tokens", f.bytes, ceiling)
	}
	if err := s.admit(f, ceiling); err != nil {
		return err
	}
	var ctx context.Context
	ctx, f.cancel = context.WithCancelCause(p.session.life)
	p.running[f] = struct{}{}
	s.work.Go(func() {
		defer f.cancel(nil)
		result, err := s.attempt(ctx, func(ctx context.Context) (any, error) { return s.onWeights(ctx, p, work) })
		s.mutex.Lock()
		defer s.mutex.Unlock()
		delete(p.running, f)
		p.lastUse = time.Now()
		s.finish(f, result, err)
	})
	return nil
}

func (s *Server) onWeights(ctx context.Context, p *sampler, work func(context.Context, *weights) (any, error)) (any, error) {
	var w *weights
	err := s.withRoom(ctx, func() (err error) {
		w, err = s.holdWeights(ctx, p.session.owner, p)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer s.locked(func() { s.release(w) })
	return work(ctx, w)
}

// holdWeights returns a sampler's weights for the caller to release.
func (s *Server) holdWeights(ctx context.Context, owner string, p *sampler) (*weights, error) {
	if p.checkpoint != nil {
		return s.holdSaved(ctx, owner, *p.checkpoint, p.session)
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if p.weights == nil {
		base, err := s.options.Host.NewSampler(nil)
		return &weights{Sampler: base, holders: 1}, err
	}
	if p.weights.holders == 0 {
		return nil, refuse(http.StatusNotFound, "the sampler was unloaded")
	}
	return p.weights.hold(p.session), nil
}
