package client

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"lockstep/engine"
	"lockstep/internal/tinker/wire"
)

// positions returns where a datum's targets lie among its tokens.
func positions(d engine.Datum) (targets []int) {
	for position := 1; position < len(d.Tokens); position++ {
		if d.Mask == nil || d.Mask[position] {
			targets = append(targets, position)
		}
	}
	return targets
}

// checkData refuses what the protocol, or this service, cannot carry.
func (c *Client) checkData(data []engine.Datum) error {
	for i, d := range data {
		switch {
		case d.Targets != nil || d.Mask != nil && len(d.Mask) != len(d.Tokens):
			return fmt.Errorf("sequence %d: a service takes targets only as a mask, with a value for each token", i)
		case !c.isLockstep() && d.Temperature != 0 && d.Temperature != 1:
			return fmt.Errorf("sequence %d has temperature %v, but only a Lockstep service scores at another than 1", i, d.Temperature)
		}
	}
	return nil
}

// chunk is the data of one forward request. They agree in what a request has only one of.
type chunk struct {
	indices     []int // into the batch
	tokens      int
	temperature float32
	fresh       bool
}

// chunks leaves out the data without targets.
func (c *Client) chunks(data []engine.Datum) []chunk {
	mostData, mostTokens := c.chunkLimits()
	var all []chunk
	for i, d := range data {
		if len(positions(d)) == 0 {
			continue
		}
		if n := len(all) - 1; n < 0 || len(all[n].indices) >= mostData || all[n].tokens+len(d.Tokens) > mostTokens ||
			all[n].temperature != d.Temperature || all[n].fresh != d.Fresh {
			all = append(all, chunk{temperature: d.Temperature, fresh: d.Fresh})
		}
		last := &all[len(all)-1]
		last.indices = append(last.indices, i)
		last.tokens += len(d.Tokens)
	}
	return all
}

// pass is a batch to score or, given the derivative of its loss for each target, to train on.
type pass struct {
	data  []engine.Datum
	dlogp [][]float32 // nil for no gradient
}

// forward sends all chunks, each numbered by submit, before it waits for the first.
func (c *Client) forward(ctx context.Context, p pass, submit func(build func(wire.Turn) (request, error)) (future, error)) (engine.Result, error) {
	if err := c.checkData(p.data); err != nil {
		return engine.Result{}, err
	}
	chunks := c.chunks(p.data)
	futures := make([]future, len(chunks))
	for i, part := range chunks {
		var err error
		if futures[i], err = submit(func(turn wire.Turn) (request, error) { return c.forwardRequest(turn, p, part) }); err != nil {
			return engine.Result{}, err
		}
	}
	result := engine.Result{Logprobs: make([][]float32, len(p.data))}
	for i, part := range chunks {
		var computed wire.ForwardResult
		if err := c.await(ctx, futures[i], &computed); err != nil {
			return engine.Result{}, err
		}
		if err := collect(&result, p.data, part, computed); err != nil {
			return engine.Result{}, c.malformed(futures[i].route, err)
		}
	}
	return result, nil
}

func (c *Client) forwardRequest(turn wire.Turn, p pass, part chunk) (request, error) {
	message := wire.ForwardRequest{Turn: turn, Loss: wire.CrossEntropy, ForwardOnly: p.dlogp == nil, LossConfig: map[string]float64{}}
	for _, i := range part.indices {
		var dlogp []float32
		if p.dlogp != nil {
			dlogp = p.dlogp[i]
		}
		message.Data = append(message.Data, c.shift(p.data[i], dlogp))
	}
	if c.isLockstep() && part.temperature != 0 {
		message.LossConfig[wire.Temperature] = float64(part.temperature)
	}
	if c.isLockstep() && part.fresh {
		message.LossConfig[wire.Fresh] = 1
	}
	switch {
	case c.isLockstep(), c.config.ProtobufRequests && (!message.ForwardOnly || c.config.ForwardViaBackward):
		return request{method: http.MethodPost, route: "forward_backward", body: message.MarshalProto(), contentType: wire.Protobuf}, nil
	case message.ForwardOnly:
		return jsonRequest("forward", message)
	}
	return jsonRequest("forward_backward", message)
}

// shift lays a datum out as the protocol does, where the row of each token holds the next one as its target.
func (c *Client) shift(d engine.Datum, dlogp []float32) wire.Datum {
	targets := positions(d)
	rows := targets[len(targets)-1]
	tokens, weights := slices.Repeat([]int64{wire.NoTarget}, rows), make([]float32, rows)
	for row := 0; row < rows && !c.isLockstep(); row++ {
		tokens[row] = int64(d.Tokens[row+1])
	}
	for i, position := range targets {
		tokens[position-1] = int64(d.Tokens[position])
		if dlogp != nil {
			weights[position-1] = -dlogp[i]
		}
	}
	shape := []int64{int64(rows)}
	return wire.Datum{Input: d.Tokens[:rows], Inputs: map[string]*wire.Tensor{
		wire.TargetTokens: {Ints: tokens, Shape: shape},
		wire.Weights:      {Floats: weights, Shape: shape},
	}}
}

// collect adds a chunk's logprobs and counts to result.
func collect(result *engine.Result, data []engine.Datum, part chunk, computed wire.ForwardResult) error {
	if len(computed.Logprobs) != len(part.indices) {
		return fmt.Errorf("there are %d outputs for %d sequences", len(computed.Logprobs), len(part.indices))
	}
	for n, i := range part.indices {
		targets, byRow := positions(data[i]), computed.Logprobs[n].Floats
		if rows := targets[len(targets)-1]; len(byRow) != rows {
			return fmt.Errorf("there are %d logprobs for %d tokens", len(byRow), rows)
		}
		for _, position := range targets {
			result.Logprobs[i] = append(result.Logprobs[i], byRow[position-1])
		}
	}
	if rows, counted := computed.Metrics[wire.MetricRows]; counted {
		result.Rows += int(rows)
		result.Reused += int(computed.Metrics[wire.MetricReused])
	} else {
		result.Rows += part.tokens - len(part.indices)
	}
	return nil
}
