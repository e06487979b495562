package kerneltest

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

func tempered(logits []float64, temperature float32) []float64 {
	return floats.ScaleTo(make([]float64, len(logits)), 1/float64(temperature), logits)
}

// exponentError bounds the fp32 error of z - lse, where z is a tempered logit.
func exponentError(z, lse float64) float64 { return 4 * ulp * (2 + math.Abs(z) + math.Abs(lse)) }

func logprobs(logits *mat.Dense, picks []kernels.Pick) (logp, lse estimate) {
	logp, lse = newEstimate(len(picks), 1), newEstimate(len(picks), 1)
	for i, pick := range picks {
		z := tempered(logits.RawRowView(i), pick.Temperature)
		logSum := floats.LogSumExp(z)
		lse.set(i, 0, logSum, sumError(len(z))+exponentError(0, logSum))
		logp.set(i, 0, z[pick.Token]-logSum, sumError(len(z))+exponentError(z[pick.Token], logSum))
	}
	return logp, lse
}

func logprobsBackward(logits, lse *mat.Dense, picks []kernels.Pick) estimate {
	dlogits := newEstimate(logits.Dims())
	for i, pick := range picks {
		temperature := float64(pick.Temperature)
		for token, z := range tempered(logits.RawRowView(i), pick.Temperature) {
			p, onehot := math.Exp(z-lse.At(i, 0)), 0.0
			if token == int(pick.Token) {
				onehot = 1
			}
			dlogits.set(i, token, (onehot-p)/temperature, (p*exponentError(z, lse.At(i, 0))+4*ulp*onehot)/temperature)
		}
	}
	return dlogits
}

func multiLogprobs(logits *mat.Dense, byRow [][]kernels.Pick) estimate {
	logp := newEstimate(len(slices.Concat(byRow...)), 1)
	i := 0
	for row, own := range byRow {
		z := tempered(logits.RawRowView(row), own[0].Temperature)
		logSum := floats.LogSumExp(z)
		for _, pick := range own {
			logp.set(i, 0, z[pick.Token]-logSum, sumError(len(z))+exponentError(z[pick.Token], logSum))
			i++
		}
	}
	return logp
}

// multiLogprobsBackward has exact zeros in the columns that pad the vocabulary.
func multiLogprobsBackward(logits *mat.Dense, byRow [][]kernels.Pick, weights []float64) estimate {
	dlogits := newEstimate(len(byRow), kernels.RoundUp(shapeOf(logits).cols, kernels.Align))
	for row, own := range byRow {
		temperature := float64(own[0].Temperature)
		z := tempered(logits.RawRowView(row), own[0].Temperature)
		picked := make([]float64, len(z))
		for _, pick := range own {
			picked[pick.Token], weights = weights[0], weights[1:]
		}
		logSum, total, magnitude := floats.LogSumExp(z), floats.Sum(picked), floats.Norm(picked, 1)
		for token, weight := range picked {
			p := math.Exp(z[token] - logSum)
			slack := magnitude*p*(sumError(len(z))+sumError(len(own))+exponentError(z[token], logSum)) + 4*ulp*math.Abs(weight)
			dlogits.set(row, token, (weight-total*p)/temperature, slack/temperature)
		}
	}
	return dlogits
}
