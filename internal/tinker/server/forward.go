package server

import (
	"context"
	"strings"

	"lockstep/engine"
	"lockstep/internal/tinker/wire"
)

// forward is the handler of forward_backward, or if onlyScores, of forward.
func (s *Server) forward(onlyScores bool) handler {
	return func(r request) (any, error) {
		body, err := readForward(r)
		body.ForwardOnly = body.ForwardOnly || onlyScores
		var b *batch
		if err == nil {
			b, err = s.newBatch(body)
		}
		switch {
		case strings.Contains(body.ModelID, samplerInfix) && err == nil:
			return s.scoreOnSampler(r, body.Turn, b)
		case strings.Contains(body.ModelID, samplerInfix), body.ModelID == "" && err != nil:
			return nil, err
		case err != nil:
			return s.submit(r.owner, body.Turn, failingCall(err))
		}
		return s.submit(r.owner, body.Turn, call{
			bytes: b.bytes(),
			work:  func(ctx context.Context, m *model) (any, error) { return s.runForward(ctx, m, b) },
		})
	}
}

// readForward returns the request's Turn even with an error, if it can be read.
func readForward(r request) (body wire.ForwardRequest, err error) {
	if r.isProtobuf() {
		if err := body.UnmarshalProto(r.body); err != nil {
			return body, unreadable(err)
		}
	} else if err = r.decode(&body); err != nil {
		body.Turn = r.turn()
	}
	return body, err
}

func (s *Server) runForward(ctx context.Context, m *model, b *batch) (any, error) {
	pass := b.expand()
	var loss engine.Loss
	if !b.onlyScores {
		loss = pass.loss
	}
	computed, err := m.trainer.ForwardBackward(ctx, pass.data, loss)
	if err != nil {
		return nil, err
	}
	if b.onlyScores {
		computed.Loss = pass.sumLosses(computed.Logprobs)
	} else {
		s.locked(func() { s.stats.TrainedTokens += b.tokens })
	}
	result := pass.result(computed.Logprobs, computed.Loss)
	result.Metrics[wire.MetricRows], result.Metrics[wire.MetricReused] = float64(computed.Rows), float64(computed.Reused)
	return result, nil
}

// scoreOnSampler serves our own client's references and teachers, which are samplers and have no trainer.
func (s *Server) scoreOnSampler(r request, turn wire.Turn, b *batch) (any, error) {
	if !b.onlyScores {
		return nil, invalid("%.200q is a sampler, which has no gradient: ask for the forward pass only", turn.ModelID)
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	p, err := s.sampler(r.owner, turn.ModelID)
	if err != nil {
		return nil, err
	}
	var number *int64
	if turn.SeqID != 0 {
		number = &turn.SeqID
	}
	// Unlike a model's calls these run at once, so each is charged for its expansion too.
	f := &future{id: unorderedID(p.id+":forward", number), samples: 1, bytes: b.bytes() + expandedCellBytes*b.cells}
	err = s.launch(p, f, func(ctx context.Context, w *weights) (any, error) {
		pass := b.expand()
		logprobs, err := w.Score(ctx, pass.data)
		if err != nil {
			return nil, err
		}
		return pass.result(logprobs, pass.sumLosses(logprobs)), nil
	})
	return wire.Future{RequestID: f.id}, err
}
