package bench

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"lockstep/kernels"
	"lockstep/model"
)

// benchHead times the matmul that makes logits.
func benchHead(s *session, c model.Config, rowCounts []int) {
	if !s.wants("Linear") {
		return
	}
	hostW := s.frozen(kernels.Plain, c.Hidden)
	weights := s.matrices(hostW, c.Vocab)
	hostX, allX := s.activations(slices.Max(rowCounts), c.Hidden)
	allLogits := s.tensor(kernels.F32, allX.Rows, c.Vocab)
	for _, rows := range rowCounts {
		x, logits := allX.SliceRows(0, rows), allLogits.SliceRows(0, rows)
		s.measure(work{
			op: "Linear", shape: fmt.Sprintf("head %dx%d", c.Hidden, c.Vocab), rows: rows,
			flops: 2 * rows * c.Hidden * c.Vocab,
			bytes: weights[0].Buf.Size + bytesOf(x, logits),
			run: func(call int) {
				s.device.Linear(logits, kernels.Tensor{}, x, kernels.Linear{Weight: weights[call%len(weights)]}, nil)
			},
			check: func() {
				s.probe(rows, c.Vocab, func(row, col int) { s.expect("logits", logits, row, col, dot(1, hostX.row(row), hostW.row(col))) })
			},
		})
	}
}

// benchLogprobs does not rotate its logits, which in a step have just been written.
func benchLogprobs(s *session, vocab, rows int) {
	if !s.wants("Logprobs", "LogprobsBackward") {
		return
	}
	host := s.pattern(vocab, 3)
	logits := s.upload(kernels.F32, rows, vocab, host.bytes(kernels.F32, rows))
	hostPicks := make([]kernels.Pick, rows)
	for i := range hostPicks {
		hostPicks[i] = kernels.Pick{Token: int32(s.rng.IntN(vocab)), Temperature: 1}
	}
	picks := s.upload(kernels.I32, rows, kernels.PickWidth, kernels.Bytes(hostPicks))
	logp, lse := s.tensor(kernels.F32, rows, 1), s.tensor(kernels.F32, rows, 1)
	s.measure(work{
		op: "Logprobs", shape: fmt.Sprint("vocabulary ", vocab), rows: rows,
		flops: 4 * rows * vocab, // a maximum, a scaling, an exponential and a sum
		bytes: bytesOf(logits),
		run:   func(int) { s.device.Logprobs(logp, lse, logits, picks) },
		check: func() {
			s.probe(rows, 1, func(row, _ int) {
				z := host.row(row)
				s.expect("logp", logp, row, 0, dot(1, []float64{z[hostPicks[row].Token], floats.LogSumExp(z)}, []float64{1, -1}))
			})
		},
	})
	dlogits := s.tensor(s.dtype, rows, vocab)
	if s.ok() {
		s.device.Logprobs(logp, lse, logits, picks)
	}
	s.measure(work{
		op: "LogprobsBackward", shape: fmt.Sprint("vocabulary ", vocab), rows: rows,
		flops: 3 * rows * vocab, bytes: bytesOf(logits, dlogits), copies: true,
		run: func(int) { s.device.LogprobsBackward(dlogits, logits, lse, picks) },
		check: func() {
			s.probe(rows, vocab, func(row, col int) {
				var want sum
				want.add(-softmax(host.row(row))[col])
				if col == int(hostPicks[row].Token) {
					want.add(1)
				}
				s.expect("dlogits", dlogits, row, col, want)
			})
		},
	})
}

// benchSample draws at temperature 1 from the whole vocabulary, as GRPO does. Sample may overwrite
// its logits, which changes what later calls draw but not how many values they go through.
func benchSample(s *session, vocab, rows int) {
	if !s.wants("Sample") {
		return
	}
	host := s.pattern(vocab, 3)
	logits := s.upload(kernels.F32, rows, vocab, host.bytes(kernels.F32, rows))
	hostDraws := make([]kernels.Draw, rows)
	for i := range hostDraws {
		hostDraws[i] = kernels.Draw{Temperature: 1, TopP: 1, Uniform: s.rng.Float32()}
	}
	draws := s.upload(kernels.I32, rows, kernels.DrawWidth, kernels.Bytes(hostDraws))
	tokens, logp := s.tensor(kernels.I32, rows, 1), s.tensor(kernels.F32, rows, 1)
	s.measure(work{
		op: "Sample", shape: fmt.Sprint("vocabulary ", vocab), rows: rows, flops: 4 * rows * vocab, bytes: bytesOf(logits),
		run: func(int) { s.device.Sample(tokens, logp, logits, draws) },
		check: func() {
			drawn := make([]int32, rows)
			s.note(s.device.Download(kernels.Bytes(drawn), tokens.Buffer()))
			s.probe(rows, 1, func(row, _ int) {
				z, token := host.row(row), int(drawn[row])
				if !isDraw(softmax(z), token, float64(hostDraws[row].Uniform)) {
					s.wrong = fmt.Sprintf("tokens[%d] = %d, which %g does not draw", row, token, hostDraws[row].Uniform)
					return
				}
				s.expect("logp", logp, row, 0, dot(1, []float64{z[token], floats.LogSumExp(z)}, []float64{1, -1}))
			})
		},
	})
}

// isDraw reports whether the cumulative probability passes uniform at token, give or take fp32 sums.
func isDraw(probabilities []float64, token int, uniform float64) bool {
	const slack = 1e-4
	if token < 0 || token >= len(probabilities) {
		return false
	}
	before := floats.Sum(probabilities[:token])
	return before-slack <= uniform && uniform <= before+probabilities[token]+slack
}

func softmax(logits []float64) []float64 {
	lse := floats.LogSumExp(logits)
	probabilities := make([]float64, len(logits))
	for i, z := range logits {
		probabilities[i] = math.Exp(z - lse)
	}
	return probabilities
}
