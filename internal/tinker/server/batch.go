package server

import (
	"fmt"
	"math"
	"slices"

	"lockstep/engine"
	"lockstep/internal/tinker/wire"
)

// batch is a checked forward request. Its tensors stay as they came, perhaps sparse, until its turn.
type batch struct {
	objective     objective
	onlyScores    bool
	data          []wire.Datum // with only the inputs that the loss reads
	tokens, cells int
}

// expandedCellBytes is about what a pass holds for each target: its token, its inputs and its logprob.
const expandedCellBytes = 48

func (s *Server) newBatch(body wire.ForwardRequest) (*batch, error) {
	objective, err := newObjective(body.Loss, body.LossConfig)
	if err != nil {
		return nil, err
	}
	b := &batch{objective: objective, onlyScores: body.ForwardOnly}
	for i, d := range body.Data {
		if err := s.addDatum(b, d); err != nil {
			return nil, fmt.Errorf("sequence %d: %w", i, err)
		}
	}
	return b, nil
}

func (s *Server) addDatum(b *batch, d wire.Datum) error {
	if most := s.engine.Memory().Context; len(d.Input) < 1 || len(d.Input) > most {
		return invalid("it has %d tokens, but the server's context holds 1 to %d: change its length, or raise --context", len(d.Input), most)
	}
	if err := s.checkTokens("its input", d.Input); err != nil {
		return err
	}
	targets := d.Inputs[wire.TargetTokens]
	columns, err := s.checkTargets(targets, len(d.Input))
	if err != nil {
		return err
	}
	b.tokens += len(d.Input)
	if b.cells += len(d.Input) * columns; b.cells > maxCells {
		return invalid("the request passes the limit of %d target tokens: split the batch", maxCells)
	}
	kept := wire.Datum{Input: d.Input, Inputs: map[string]*wire.Tensor{wire.TargetTokens: targets}}
	for _, name := range slices.Concat(b.objective.required, b.objective.optional) {
		switch t := d.Inputs[name]; {
		case t != nil:
			if err := checkInput(name, t, len(d.Input), columns); err != nil {
				return err
			}
			kept.Inputs[name] = t
		case !b.onlyScores && slices.Contains(b.objective.required, name):
			return invalid("its loss_fn_inputs lack %s, which the loss needs", name)
		}
	}
	b.data = append(b.data, kept)
	return nil
}

func (s *Server) checkTargets(t *wire.Tensor, tokens int) (columns int, err error) {
	if t == nil || t.Ints == nil {
		return 0, invalid("its loss_fn_inputs need %s, of dtype int64", wire.TargetTokens)
	}
	rows, columns, err := t.Dims()
	if err != nil {
		return 0, invalid("%s: %v", wire.TargetTokens, err)
	}
	if rows != tokens || columns < 1 {
		return 0, invalid("%s has %d rows of %d, but each of its %d tokens needs a row of at least 1", wire.TargetTokens, rows, columns, tokens)
	}
	if most := s.engine.Memory().MaxRows; columns > most {
		return 0, invalid("%s has %d columns, but the limit is %d", wire.TargetTokens, columns, most)
	}
	return columns, s.checkTargetTokens(wire.TargetTokens, t.Ints)
}

func (s *Server) checkTargetTokens(what string, tokens []int64) error {
	vocab := s.engine.Config().Vocab
	if i := slices.IndexFunc(tokens, func(token int64) bool { return token < wire.NoTarget || token >= int64(vocab) }); i >= 0 {
		return errOutsideVocabulary(what, tokens[i], i, vocab)
	}
	return nil
}

func checkInput(name string, t *wire.Tensor, wantedRows, wantedColumns int) error {
	rows, columns, err := t.Dims()
	if err != nil {
		return invalid("%s: %v", name, err)
	}
	if rows != wantedRows || columns != wantedColumns {
		return invalid("%s has %d rows of %d, but %s has %d rows of %d", name, rows, columns, wire.TargetTokens, wantedRows, wantedColumns)
	}
	if i := slices.IndexFunc(t.Floats, func(v float32) bool { return !finite(float64(v)) }); i >= 0 {
		return invalid("value %d of %s is %v, but all must be finite", i, name, t.Floats[i])
	}
	return nil
}

func finite(value float64) bool { return !math.IsNaN(value) && !math.IsInf(value, 0) }

// bytes is what the batch and its result take.
func (b *batch) bytes() int {
	const header = 256 // of a datum's map, or of a tensor
	bytes := 4*b.tokens + 4*b.cells
	for _, d := range b.data {
		bytes += header
		for _, t := range d.Inputs {
			bytes += header + t.Bytes()
		}
	}
	return bytes
}

// pass is a batch in the engine's terms.
type pass struct {
	*batch
	data    []engine.Datum
	targets [][]int64 // every cell of each datum
	inputs  []lossInputs
	loss    engine.Loss
}

func (b *batch) expand() *pass {
	p := &pass{batch: b}
	for _, d := range b.data {
		targets := d.Inputs[wire.TargetTokens].DenseInts()
		datum := engine.Datum{
			Tokens: d.Input, Targets: make([]engine.Target, 0, len(targets)),
			Temperature: b.objective.temperature, Fresh: b.objective.fresh,
		}
		columns := len(targets) / len(d.Input)
		for cell, token := range targets {
			if token != wire.NoTarget {
				datum.Targets = append(datum.Targets, engine.Target{Position: cell / columns, Token: int32(token)})
			}
		}
		input := func(name string) []float32 { return gather(d.Inputs[name], targets) }
		p.data, p.targets = append(p.data, datum), append(p.targets, targets)
		p.inputs = append(p.inputs, lossInputs{
			weights: input(wire.Weights), sampled: input(wire.Logprobs), advantages: input(wire.Advantages),
			low: input(wire.ClipLow), high: input(wire.ClipHigh),
		})
	}
	p.loss = engine.SumTokens(func(datum, target int, logp float64) (loss, dlogp float64) {
		return b.objective.token(logp, b.objective.termsAt(p.inputs[datum], target))
	})
	return p
}

// gather returns t's values at the cells that have a target, or nil without t.
func gather(t *wire.Tensor, targets []int64) []float32 {
	if t == nil {
		return nil
	}
	values := make([]float32, 0, len(targets))
	for cell, value := range t.DenseFloats() {
		if targets[cell] != wire.NoTarget {
			values = append(values, value)
		}
	}
	return values
}

// scatter undoes gather, with zeros in the other cells.
func scatter(values []float32, targets []int64) []float32 {
	cells := make([]float32, len(targets))
	for cell, token := range targets {
		if token != wire.NoTarget {
			cells[cell], values = values[0], values[1:]
		}
	}
	return cells
}

// sumLosses gives the loss of a pass that took no gradient.
func (p *pass) sumLosses(logprobs [][]float32) (sum float64) {
	for datum, logp := range logprobs {
		sum += p.loss(datum, make([]float32, len(logp)), logp)
	}
	return sum
}

func (p *pass) result(logprobs [][]float32, loss float64) *wire.ForwardResult {
	result := &wire.ForwardResult{Metrics: map[string]float64{wire.MetricLoss: loss}}
	for i, d := range p.batch.data {
		shape := d.Inputs[wire.TargetTokens].Shape
		if len(shape) == 0 {
			shape = []int64{int64(len(d.Input))}
		}
		result.Logprobs = append(result.Logprobs, &wire.Tensor{Floats: scatter(logprobs[i], p.targets[i]), Shape: shape})
	}
	return result
}
