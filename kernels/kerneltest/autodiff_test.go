package kerneltest

import (
	"fmt"
	"math"
	"testing"

	"gonum.org/v1/gonum/mat"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"
)

type node = *gorgonia.Node

// graph writes each op from its textbook definition in gorgonia's primitives. Slicing and broadcasting
// are products with constant matrices, which keeps to the simplest of its derivatives.
type graph struct{ *gorgonia.ExprGraph }

func (g graph) constant(m mat.Matrix) node {
	rows, cols := m.Dims()
	value := tensor.New(tensor.WithShape(rows, cols), tensor.WithBacking(flat(m)))
	// Nodes with equal names and shapes would be merged.
	return gorgonia.NodeFromAny(g.ExprGraph, value, gorgonia.WithName(fmt.Sprint("m", len(g.AllNodes()))))
}

func (g graph) generated(rows, cols int, at func(i, j int) float64) node {
	m := mat.NewDense(rows, cols, nil)
	m.Apply(func(i, j int, _ float64) float64 { return at(i, j) }, m)
	return g.constant(m)
}

func (g graph) filled(rows, cols int, value float64) node {
	return g.generated(rows, cols, func(_, _ int) float64 { return value })
}

func (g graph) repeated(row *mat.Dense, rows int) node {
	return g.generated(rows, shapeOf(row).cols, func(_, j int) float64 { return row.At(0, j) })
}

func (g graph) mul(a, b node) node   { return gorgonia.Must(gorgonia.Mul(a, b)) }
func (g graph) times(a, b node) node { return gorgonia.Must(gorgonia.HadamardProd(a, b)) }
func (g graph) over(a, b node) node  { return gorgonia.Must(gorgonia.HadamardDiv(a, b)) }

func (g graph) scaled(x node, scale float64) node {
	return g.times(x, g.filled(x.Shape()[0], x.Shape()[1], scale))
}

func (g graph) sum(terms ...node) node { return gorgonia.Must(gorgonia.ReduceAdd(terms)) }

// place moves x to start at column first of a matrix of the given width, cutting off what does not fit.
func (g graph) place(x node, first, width int) node {
	return g.mul(x, g.generated(x.Shape()[1], width, func(i, j int) float64 {
		if j == i+first {
			return 1
		}
		return 0
	}))
}

func (g graph) cols(x node, first, count int) node { return g.place(x, -first, count) }

// rowSums puts each row's sum in all of its columns.
func (g graph) rowSums(x node) node { return g.mul(x, g.filled(x.Shape()[1], x.Shape()[1], 1)) }

func (g graph) rmsNorm(x node, weight *mat.Dense, eps float64) node {
	rows, cols := x.Shape()[0], x.Shape()[1]
	meanSquare := g.scaled(g.rowSums(gorgonia.Must(gorgonia.Square(x))), 1/float64(cols))
	rms := gorgonia.Must(gorgonia.Sqrt(g.sum(meanSquare, g.filled(rows, cols, eps))))
	return g.times(g.over(x, rms), g.repeated(weight, rows))
}

func (g graph) lora(x, a, b node, scale float64) node {
	return g.scaled(g.mul(g.mul(x, gorgonia.Must(gorgonia.Transpose(a))), b), scale)
}

// rotate is x·cos + rotate_half(x)·sin.
func (g graph) rotate(x node, angles *mat.Dense) node {
	rows, dim := angles.Dims()
	half := dim / 2
	cos := g.generated(rows, dim, func(i, j int) float64 { return angles.At(i, j%half) })
	sin := g.generated(rows, dim, func(i, j int) float64 { return angles.At(i, half+j%half) })
	turned := g.sum(g.scaled(g.place(x, -half, dim), -1), g.place(x, half, dim))
	return g.sum(g.times(x, cos), g.times(turned, sin))
}

func (g graph) attend(q, k, v node, visible *mat.Dense) node {
	scores := g.scaled(g.mul(q, gorgonia.Must(gorgonia.Transpose(k))), 1/math.Sqrt(float64(q.Shape()[1])))
	mask := g.constant(mapped(visible, func(x float64) float64 { return -1000 * (1 - x) }))
	return g.mul(gorgonia.Must(gorgonia.SoftMax(g.sum(scores, mask))), v)
}

func (g graph) swiglu(gate, up node) node {
	return g.times(g.times(gate, gorgonia.Must(gorgonia.Sigmoid(gate))), up)
}

// picked returns a column of the log-probabilities that onehot selects.
func (g graph) picked(logits node, onehot *mat.Dense) node {
	weights := gorgonia.Must(gorgonia.Exp(logits))
	logp := gorgonia.Must(gorgonia.Log(g.over(weights, g.rowSums(weights))))
	return g.mul(g.times(logp, g.constant(onehot)), g.filled(shapeOf(onehot).cols, 1, 1))
}

func TestOracleMatchesAutodiff(t *testing.T) {
	for _, op := range oracleOps() {
		t.Run(op.name, func(t *testing.T) {
			g := graph{gorgonia.NewGraph()}
			var inputs []node
			for _, input := range op.inputs {
				inputs = append(inputs, g.constant(input))
			}
			dst := op.autodiff(g, inputs)
			var dstValue gorgonia.Value
			gorgonia.Read(dst, &dstValue)
			ddst := hostRig().activations(op.forward().Dims())
			loss := gorgonia.Must(gorgonia.Sum(g.times(dst, g.constant(ddst))))
			gradients, err := gorgonia.Grad(loss, inputs...)
			if err != nil {
				t.Fatal(err)
			}
			if err := gorgonia.NewTapeMachine(g.ExprGraph).RunAll(); err != nil {
				t.Fatal(err)
			}
			requireClose(t, "forward", flat(op.forward()), valuesOf(dstValue), 1e-12)
			for i, gradient := range op.backward(ddst) {
				requireClose(t, fmt.Sprint("gradient of input ", i), flat(gradient), valuesOf(gradients[i].Value()), 1e-12)
			}
		})
	}
}

func valuesOf(v gorgonia.Value) []float64 {
	return tensor.Materialize(v.(tensor.Tensor)).Data().([]float64)
}
