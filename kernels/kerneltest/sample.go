package kerneltest

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// almostOne is the largest Uniform.
const almostOne = 1 - 0x1p-24

func sampleChecks(size Size) []Check {
	checks := []Check{
		newCheck("Sample/known-logprobs", checkKnownLogprobs),
		newCheck("Sample/rules", checkSamplingRules),
		newCheck("Sample/not-finite", checkSampleNotFinite),
		newCheck("Sample/bits/any-batch", checkSampleInAnyBatch),
	}
	for _, s := range sized(size, []shape{{2, 1}, {24, 13}, {24, 251}, {8, 5003}}, []shape{{14, 151936}, {8, 49153}, {300, 1001}}) {
		checks = append(checks, newCheck(fmt.Sprint("Sample/", s), func(r *rig) { checkSample(r, s) }))
	}
	return checks
}

func draw(temperature float32, topK int32, topP, uniform float32) kernels.Draw {
	return kernels.Draw{Temperature: temperature, TopK: topK, TopP: topP, Uniform: uniform}
}

// sample returns columns of tokens and of logprobs.
func (r *rig) sample(logits *mat.Dense, draws []kernels.Draw) (tokens, logp *mat.Dense) {
	tokensOut, logpOut := r.denseOutput(kernels.I32, len(draws), 1), r.denseOutput(kernels.F32, len(draws), 1)
	r.Sample(tokensOut, logpOut, r.logits(logits, writable), r.records(kernels.Bytes(draws), kernels.DrawWidth))
	return r.read(tokensOut), r.read(logpOut)
}

// expectSample requires the given tokens, with logprobs that are right and have the bits of Logprobs.
func (r *rig) expectSample(logits *mat.Dense, draws []kernels.Draw, want []int) *mat.Dense {
	tokens, logp := r.sample(logits, draws)
	picks := make([]kernels.Pick, len(draws))
	for i, d := range draws {
		if got := int(tokens.At(i, 0)); got != want[i] {
			fail("row %d with %+v drew token %d, want %d", i, d, got, want[i])
		}
		picks[i] = kernels.Pick{Token: int32(want[i]), Temperature: d.Temperature}
		if d.Temperature == 0 {
			picks[i].Temperature = 1
		}
	}
	wantLogp, _ := logprobs(logits, picks)
	r.expectValues("logp", logp, kernels.F32, wantLogp)
	scored, _ := r.score(logits, picks)
	requireSameBits("logp of Sample against Logprobs", logp, r.read(scored))
	return logp
}

// checkKnownLogprobs pins the reported logprob: after temperature, and before top-p.
func checkKnownLogprobs(r *rig) {
	for _, c := range []struct {
		logits []float64
		draw   kernels.Draw
		logp   float64
	}{
		{[]float64{2, 1, 0}, draw(0.5, 0, 1, 0.1), -0.142932},
		{[]float64{math.Log(.5), math.Log(.3), math.Log(.15), math.Log(.05)}, draw(1, 0, 0.75, 0.6), -0.693147},
	} {
		logits := rounded(kernels.F32, mat.NewDense(1, len(c.logits), c.logits))
		if got := r.expectSample(logits, []kernels.Draw{c.draw}, []int{0}).At(0, 0); math.Abs(got-c.logp) > 1e-6 {
			fail("logits %.3g with %+v gave logp %.7f, want %f", c.logits, c.draw, got, c.logp)
		}
	}
}

// samplingRule is a draw whose token follows from the contract without an oracle.
type samplingRule struct {
	logits [4]float64
	draw   kernels.Draw
	token  int
}

func samplingRules() []samplingRule {
	shuffled := [4]float64{math.Log(.15), math.Log(.5), math.Log(.05), math.Log(.3)}
	masked, negativeZero := math.Inf(-1), math.Copysign(0, -1)
	return []samplingRule{
		{[4]float64{1, 3, 3, 2}, draw(0, 0, 1, 0.99), 1},                // greedy takes the first of a tie
		{[4]float64{-4, -3, -2, -1}, draw(0, 2, 0.5, 0), 3},             // and ignores the rest of the draw
		{[4]float64{-1, negativeZero, 0, -1}, draw(0, 0, 1, 0), 1},      // both zeros are one value
		{[4]float64{0, -1, negativeZero, -1}, draw(1, 1, 1, 0.9), 2},    // to top-k too
		{shuffled, draw(1, 0, 1, 0), 0},                                 // tokens are walked by id
		{shuffled, draw(1, 0, 1, 0.67), 2},                              // through the unlikely ones
		{shuffled, draw(1, 0, 1, almostOne), 3},                         // to the last
		{shuffled, draw(1, 9, 1, 0.67), 2},                              // top-k may exceed the vocabulary
		{shuffled, draw(1, 2, 1, 0), 1},                                 // dropped tokens are skipped
		{shuffled, draw(1, 1, 1, almostOne), 1},                         // at either end
		{shuffled, draw(1, 0, 0.75, 0.6), 1},                            // the kept ones are renormalised
		{shuffled, draw(1, 0, 0.75, 0.65), 3},                           // and include the one that crosses top-p
		{shuffled, draw(1, 0, 1e-6, almostOne), 1},                      // top-p keeps at least one
		{shuffled, draw(1, 2, 0.6, 0.9), 1},                             // it is a share of what top-k kept
		{shuffled, draw(0.5, 0, 0.6, 0.9), 1},                           // after temperature
		{[4]float64{5, 1, 5, 5}, draw(1, 2, 1, 0.9), 3},                 // top-k keeps a whole tie
		{[4]float64{5, 1, 5, 5}, draw(1, 0, 0.1, 0.5), 2},               // and so does top-p
		{[4]float64{0, 0, 0, 0}, draw(1, 0, 1, 0.5), 2},                 // the sum must exceed, not reach
		{[4]float64{masked, 0, 0, masked}, draw(1, 0, 1, 0), 1},         // no probability, no draw
		{[4]float64{masked, 0, 0, masked}, draw(1, 3, 1, almostOne), 2}, // even if top-k keeps it
	}
}

func checkSamplingRules(r *rig) {
	rules := samplingRules()
	logits := mat.NewDense(len(rules), 4, nil)
	draws, want := make([]kernels.Draw, len(rules)), make([]int, len(rules))
	for i, rule := range rules {
		logits.SetRow(i, rule.logits[:])
		draws[i], want[i] = rule.draw, rule.token
	}
	r.expectSample(rounded(kernels.F32, logits), draws, want)
}

// drawKinds has every combination of greedy, top-k and top-p.
var drawKinds = []kernels.Draw{
	draw(1, 0, 1, 0), draw(0.7, 0, 0.8, 0), draw(0, 0, 1, 0), draw(1.3, 5, 1, 0),
	draw(1, 40, 0.6, 0), draw(0.3, 0, 1, 0), draw(1, 1000, 1, 0),
}

// clearDraw moves top-p and Uniform away from the edges at which fp32 sums could decide otherwise.
func (r *rig) clearDraw(logits []float64, d kernels.Draw) (kernels.Draw, int) {
	if d.Temperature == 0 {
		return d, floats.MaxIdx(logits)
	}
	margin := 4 * sumError(len(logits))
	for ; d.TopP < 1; d.TopP *= 0.97 {
		below, above := d, d
		below.TopP -= float32(margin)
		above.TopP += float32(margin)
		if slices.Equal(keptProbabilities(logits, below), keptProbabilities(logits, above)) {
			break
		}
	}
	kept := keptProbabilities(logits, d)
	for {
		d.Uniform = r.rng.Float32()
		if token := drawn(kept, float64(d.Uniform)-margin); token == drawn(kept, float64(d.Uniform)+margin) {
			return d, token
		}
	}
}

func checkSample(r *rig, s shape) {
	logits := r.random(kernels.F32, s.rows, s.cols, 4)
	draws, want := make([]kernels.Draw, s.rows), make([]int, s.rows)
	for i := range draws {
		row := logits.RawRowView(i)
		if i%3 == 2 { // whole numbers make ties
			for token, logit := range row {
				row[token] = math.Round(logit / 2)
			}
		}
		draws[i], want[i] = r.clearDraw(row, drawKinds[i%len(drawKinds)])
	}
	r.expectSample(logits, draws, want)
}

func checkSampleNotFinite(r *rig) {
	const vocab = 77
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		draws := slices.Concat(drawKinds, drawKinds)
		logits := r.random(kernels.F32, len(draws), vocab, 1)
		for i := range draws {
			draws[i].Uniform = r.rng.Float32()
			logits.Set(i, r.rng.IntN(vocab), bad)
			if i >= len(drawKinds) {
				logits.SetRow(i, slices.Repeat([]float64{bad}, vocab))
			}
		}
		tokens, _ := r.sample(logits, draws)
		if mat.Min(tokens) < 0 || mat.Max(tokens) >= vocab {
			fail("logits with %v gave tokens %v, outside the vocabulary of %d", bad, tokens.RawMatrix().Data, vocab)
		}
	}
}

func checkSampleInAnyBatch(r *rig) {
	const rows, vocab = 40, 333
	logits, draws := r.random(kernels.F32, rows, vocab, 2), make([]kernels.Draw, rows)
	for i := range draws {
		draws[i] = drawKinds[i%len(drawKinds)]
		draws[i].Uniform = r.rng.Float32()
	}
	whole := sideBySide(r.sample(logits, draws))
	for i := rows - len(drawKinds); i < rows; i++ {
		alone := sideBySide(r.sample(rowsOf(logits, i, 1), draws[i:i+1]))
		requireSameBits(fmt.Sprintf("token and logp of row %d alone", i), alone, rowsOf(whole, i, 1))
	}
}
