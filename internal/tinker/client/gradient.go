package client

import (
	"context"

	"lockstep/engine"
	"lockstep/internal/tinker/wire"
)

// ForwardBackward implements grpo.Learner. It may call loss twice for a datum.
func (t *Trainer) ForwardBackward(ctx context.Context, data []engine.Datum, loss engine.Loss) (engine.Result, error) {
	if err := t.client.checkData(data); err != nil {
		return engine.Result{}, err
	}
	if loss != nil && t.linear {
		zeros := make([][]float32, len(data))
		for i, d := range data {
			zeros[i] = make([]float32, len(positions(d)))
		}
		result, _, err := t.backward(ctx, data, zeros, loss)
		return result, err
	}
	scored, err := t.forward(ctx, pass{data: data})
	if err != nil || loss == nil {
		return scored, err
	}
	var dlogp [][]float32
	scored.Loss, dlogp = differentiate(loss, scored.Logprobs)
	_, err = t.forward(ctx, pass{data, dlogp})
	return scored, err
}

// ForwardBackwardExpecting is ForwardBackward for data whose logprobs are likely known, because these weights
// sampled them. It needs no forward pass of its own on a service that has never been seen to give others.
func (t *Trainer) ForwardBackwardExpecting(ctx context.Context, data []engine.Datum, logprobs [][]float32, loss engine.Loss) (engine.Result, error) {
	if t.inexact {
		return t.ForwardBackward(ctx, data, loss)
	}
	result, corrected, err := t.backward(ctx, data, logprobs, loss)
	t.inexact = corrected
	return result, err
}

// backward sends the loss's derivatives at a guess of the logprobs. If they are others at the true ones, it sends
// the difference too, and the gradients add up to the right one.
func (t *Trainer) backward(ctx context.Context, data []engine.Datum, guess [][]float32, loss engine.Loss) (result engine.Result, corrected bool, err error) {
	_, sent := differentiate(loss, guess)
	if result, err = t.forward(ctx, pass{data, sent}); err != nil {
		return result, false, err
	}
	var owed [][]float32
	result.Loss, owed = differentiate(loss, result.Logprobs)
	for datum := range owed {
		for target := range owed[datum] {
			owed[datum][target] -= sent[datum][target]
			corrected = corrected || owed[datum][target] != 0
		}
	}
	if corrected {
		_, err = t.forward(ctx, pass{data, owed})
	}
	return result, corrected, err
}

func (t *Trainer) forward(ctx context.Context, p pass) (engine.Result, error) {
	return t.client.forward(ctx, p, func(build func(wire.Turn) (request, error)) (future, error) { return t.submit(ctx, build) })
}

func differentiate(loss engine.Loss, logprobs [][]float32) (sum float64, dlogp [][]float32) {
	dlogp = make([][]float32, len(logprobs))
	for datum, logp := range logprobs {
		if dlogp[datum] = make([]float32, len(logp)); len(logp) > 0 {
			sum += loss(datum, dlogp[datum], logp)
		}
	}
	return sum, dlogp
}
