package kerneltest

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// deviations turns the root of the summed squares of independent error bounds into a tolerance. A
// rounding error's standard deviation is under 0.6 of its bound, so this is more than six of them.
const deviations = 4

// attention is the oracle for one set of rows.
type attention struct {
	heads   kernels.Heads
	qkv     *mat.Dense
	lineage lineage
	// roundoff is that of the type in which probabilities, and their gradients, enter a product.
	roundoff float64
}

func (a attention) scale() float64 { return 1 / math.Sqrt(float64(a.heads.Dim)) }

// columns returns where a query head, its key head and its value head start in a fused row.
func (a attention) columns(head int) (q, k, v int) {
	h := a.heads
	k = h.QueryWidth() + head/(h.Query/h.KV)*h.Dim
	return head * h.Dim, k, k + h.KVWidth()
}

func (a attention) at(m *mat.Dense, row, col int) []float64 {
	return m.RawRowView(row)[col : col+a.heads.Dim]
}

// dot returns a dot product of one head's length, and its fp32 error.
func (a attention) dot(x, y []float64) (value, slack float64) {
	return floats.Dot(x, y), sumError(a.heads.Dim) * math.Sqrt(floats.Dot(x, x)*floats.Dot(y, y))
}

// scores returns a query's scaled scores, and the relative errors of the probabilities made from them.
func (a attention) scores(row, head int, keys []int) (scores, relative []float64) {
	q, k, _ := a.columns(head)
	scores, relative = make([]float64, len(keys)), make([]float64, len(keys))
	for i, key := range keys {
		score, slack := a.dot(a.at(a.qkv, row, q), a.at(a.qkv, key, k))
		scores[i] = a.scale() * score
		relative[i] = a.scale()*slack + a.roundoff
	}
	return scores, relative
}

// addTerm adds weight·x to the head of e at row and col. Until finish, slack holds squared errors.
func (a attention) addTerm(e estimate, row, col int, weight, weightError float64, x []float64) {
	floats.AddScaled(a.at(e.value, row, col), weight, x)
	squares := a.at(e.slack, row, col)
	for i, value := range x {
		squares[i] += weightError * weightError * value * value
	}
}

func (a attention) finish(e estimate) estimate {
	e.slack.Apply(func(i, j int, squares float64) float64 {
		return deviations*math.Sqrt(squares) + sumError(len(a.lineage))*math.Abs(e.value.At(i, j))
	}, e.slack)
	return e
}

func (a attention) forward() (dst, lse estimate) {
	dst, lse = newEstimate(len(a.lineage), a.heads.QueryWidth()), newEstimate(len(a.lineage), a.heads.Query)
	for row := range a.lineage {
		keys := a.lineage.visible(row)
		for head := range a.heads.Query {
			q, _, v := a.columns(head)
			scores, relative := a.scores(row, head, keys)
			logSum, sumSquares := floats.LogSumExp(scores), 0.0
			for i, key := range keys {
				p := math.Exp(scores[i] - logSum)
				a.addTerm(dst, row, q, p, p*relative[i], a.at(a.qkv, key, v))
				sumSquares += p * relative[i] * p * relative[i]
			}
			lse.set(row, head, logSum, sumSquares)
		}
	}
	return a.finish(dst), a.finish(lse)
}

// backward takes forward's results as they are given, as the op does.
func (a attention) backward(ddst, dst, lse *mat.Dense) estimate {
	dqkv := newEstimate(len(a.lineage), a.heads.QKVWidth())
	for row := range a.lineage {
		keys := a.lineage.visible(row)
		for head := range a.heads.Query {
			q, k, v := a.columns(head)
			scores, relative := a.scores(row, head, keys)
			dout := a.at(ddst, row, q)
			mean, meanSlack := a.dot(dout, a.at(dst, row, q))
			for i, key := range keys {
				p := math.Exp(scores[i] - lse.At(row, head))
				dp, dpSlack := a.dot(dout, a.at(a.qkv, key, v))
				dscore := a.scale() * p * (dp - mean)
				dscoreError := math.Abs(dscore)*relative[i] + a.scale()*p*(dpSlack+meanSlack)
				a.addTerm(dqkv, key, v, p, p*relative[i], dout)
				a.addTerm(dqkv, key, k, dscore, dscoreError, a.at(a.qkv, row, q))
				a.addTerm(dqkv, row, q, dscore, dscoreError, a.at(a.qkv, key, k))
			}
		}
	}
	return a.finish(dqkv)
}
