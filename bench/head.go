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
	hostW := s.pattern(c.Hidden, 1/math.Sqrt(float64(c.Hidden)))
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
}
