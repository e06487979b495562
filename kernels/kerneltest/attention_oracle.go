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

// focus is a kernels.Focus on the host. The query heads take turns at its sinks, if it has any.
type focus struct {
	window int
	sinks  []float64
}

func (f focus) sink(head int) float64 {
	if len(f.sinks) == 0 {
		return math.Inf(-1)
	}
	return f.sinks[head%len(f.sinks)]
}

// attention is the oracle for one set of rows.
type attention struct {
	heads   kernels.Heads
	qkv     *mat.Dense
	lineage lineage
	// roundoff is that of the type in which probabilities, and their gradients, enter a product.
	roundoff float64
	focus
}

// keys returns the rows that row attends to.
func (a attention) keys(row int) []int {
	keys := a.lineage.visible(row)
	if a.window > 0 {
		return keys[:min(a.window, len(keys))]
	}
	return keys
}

func (a attention) scale() float64 { return 1 / math.Sqrt(float64(a.heads.Dim)) }

// operand is one head's columns, with the sizes that error bounds are made of.
type operand struct {
	values, squares *mat.Dense
	norms           *mat.VecDense
}

func newOperand(values *mat.Dense) operand {
	return operand{mat.DenseCopyOf(values), mapped(values, func(x float64) float64 { return x * x }), rowNorms(values)}
}

// dot returns the dot product of row i of o with row j of other, and its fp32 error.
func (o operand) dot(i int, other operand, j int) (value, slack float64) {
	x := o.values.RawRowView(i)
	return floats.Dot(x, other.values.RawRowView(j)), sumError(len(x)) * o.norms.AtVec(i) * other.norms.AtVec(j)
}

// addTo adds weight times row i of o to row j of e. Until finish, e.slack holds squared errors.
func (o operand) addTo(e estimate, j int, weight, weightError float64, i int) {
	floats.AddScaled(e.value.RawRowView(j), weight, o.values.RawRowView(i))
	floats.AddScaled(e.slack.RawRowView(j), weightError*weightError, o.squares.RawRowView(i))
}

func (a attention) finish(e estimate) estimate {
	e.slack.Apply(func(i, j int, squares float64) float64 {
		return deviations*math.Sqrt(squares) + sumError(len(a.lineage))*math.Abs(e.value.At(i, j))
	}, e.slack)
	return e
}

// columns returns where a query head, its key head and its value head start in a fused row.
func (a attention) columns(head int) (q, k, v int) {
	h := a.heads
	k = h.QueryWidth() + head/(h.Query/h.KV)*h.Dim
	return head * h.Dim, k, k + h.KVWidth()
}

func (a attention) operands(head int) (q, k, v operand) {
	at := func(col int) operand { return newOperand(colsOf(a.qkv, col, a.heads.Dim)) }
	qCol, kCol, vCol := a.columns(head)
	return at(qCol), at(kCol), at(vCol)
}

// scores returns a query's scaled scores, and the relative errors of the probabilities made from them.
func (a attention) scores(q operand, row int, k operand, keys []int) (scores, relative []float64) {
	scores, relative = make([]float64, len(keys)), make([]float64, len(keys))
	for i, key := range keys {
		score, slack := q.dot(row, k, key)
		scores[i] = a.scale() * score
		relative[i] = a.scale()*slack + a.roundoff
	}
	return scores, relative
}

func (a attention) forward() (dst, lse estimate) {
	dst, lse = newEstimate(len(a.lineage), a.heads.QueryWidth()), newEstimate(len(a.lineage), a.heads.Query)
	for head := range a.heads.Query {
		q, k, v := a.operands(head)
		out := dst.cols(head*a.heads.Dim, a.heads.Dim)
		for row := range a.lineage {
			keys := a.keys(row)
			scores, relative := a.scores(q, row, k, keys)
			logSum, sumSquares := floats.LogSumExp(append(scores, a.sink(head))), 0.0
			for i, key := range keys {
				p := math.Exp(scores[i] - logSum)
				v.addTo(out, row, p, p*relative[i], key)
				sumSquares += p * relative[i] * p * relative[i]
			}
			lse.set(row, head, logSum, sumSquares)
		}
	}
	return a.finish(dst), a.finish(lse)
}

// backward takes forward's results as they are given, as the op does.
func (a attention) backward(ddst, dst, lse *mat.Dense) estimate {
	dim := a.heads.Dim
	dqkv := newEstimate(len(a.lineage), a.heads.QKVWidth())
	for head := range a.heads.Query {
		q, k, v := a.operands(head)
		qCol, kCol, vCol := a.columns(head)
		dq, dk, dv := dqkv.cols(qCol, dim), dqkv.cols(kCol, dim), dqkv.cols(vCol, dim)
		out, dout := newOperand(colsOf(dst, qCol, dim)), newOperand(colsOf(ddst, qCol, dim))
		for row := range a.lineage {
			keys := a.keys(row)
			scores, relative := a.scores(q, row, k, keys)
			mean, meanSlack := dout.dot(row, out, row)
			for i, key := range keys {
				p := math.Exp(scores[i] - lse.At(row, head))
				dp, dpSlack := dout.dot(row, v, key)
				dscore := a.scale() * p * (dp - mean)
				dscoreError := math.Abs(dscore)*relative[i] + a.scale()*p*(dpSlack+meanSlack)
				dout.addTo(dv, key, p, p*relative[i], row)
				q.addTo(dk, key, dscore, dscoreError, row)
				k.addTo(dq, row, dscore, dscoreError, key)
			}
		}
	}
	return a.finish(dqkv)
}
