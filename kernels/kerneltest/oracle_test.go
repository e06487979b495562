package kerneltest

import (
	"math"
	"math/rand/v2"
	"testing"

	"gonum.org/v1/gonum/diff/fd"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// oracleOp is one op of the oracle on small operands, with the same function written for gorgonia.
type oracleOp struct {
	name     string
	inputs   []*mat.Dense
	forward  func() *mat.Dense                  // on the current values of inputs
	backward func(ddst *mat.Dense) []*mat.Dense // a gradient per input
	autodiff func(g graph, inputs []node) node
}

func hostRig() *rig { return &rig{dtype: kernels.F32, rng: rand.New(rand.NewPCG(1, 2))} }

func oracleOps() []oracleOp {
	r := hostRig()
	return []oracleOp{
		normOp(r), linearOp(r), ropeOp(r, false), ropeOp(r, true), attentionOp(r), swigluOp(r), logprobsOp(r),
		focusOp(r), clampedGateOp(r), routeOp(true), routeOp(false), combineOp(r),
	}
}

func normOp(r *rig) oracleOp {
	x, weight := r.activations(3, 8), r.normWeight(8)
	const eps = 0.1
	return oracleOp{
		name:     "norm",
		inputs:   []*mat.Dense{x},
		forward:  func() *mat.Dense { return rmsNorm(x, weight, eps) },
		backward: func(ddst *mat.Dense) []*mat.Dense { return []*mat.Dense{rmsNormBackward(ddst, x, weight, eps)} },
		autodiff: func(g graph, in []node) node { return g.rmsNorm(in[0], weight, eps) },
	}
}

func linearOp(r *rig) oracleOp {
	const rows, inputs, outputs, rank = 4, 5, 9, 2
	x, w, bias := r.activations(rows, inputs), r.activations(outputs, inputs), r.activations(1, outputs)
	l, size := r.newLowRank(adapterCase{rank, []int{1}}, inputs, widths{4, 2, 3})
	u := mat.NewDense(rows, kernels.MaxParts*rank, nil)
	forward := func() *mat.Dense {
		dst := baseLinear(x, w, bias)
		l.forward(dst, x, func(p adaptedPart, want estimate) *mat.Dense {
			colsOf(u, p.index*rank, rank).Copy(want.value)
			return want.value
		})
		return dst.value
	}
	backward := func(dy *mat.Dense) []*mat.Dense {
		forward()
		dx, grad := product(1, dy, w), newEstimate(1, size)
		l.backward(dx, grad, dy, u, x, func(_ adaptedPart, want estimate) *mat.Dense { return want.value })
		gradients := []*mat.Dense{dx.value}
		for _, p := range l.parts {
			gradients = append(gradients,
				blockOf(grad.value, p.offset, rank, inputs),
				blockOf(grad.value, p.offset+rank*inputs, rank, p.width))
		}
		return gradients
	}
	return oracleOp{
		name:     "linear",
		inputs:   []*mat.Dense{x, l.parts[0].a, l.parts[0].b, l.parts[1].a, l.parts[1].b},
		forward:  forward,
		backward: backward,
		autodiff: func(g graph, in []node) node {
			first := g.place(g.lora(in[0], in[1], in[2], l.scale), 0, outputs)
			last := g.place(g.lora(in[0], in[3], in[4], l.scale), 6, outputs)
			return g.sum(g.mul(in[0], g.constant(w.T())), g.repeated(bias, rows), first, last)
		},
	}
}

func ropeOp(r *rig, norms bool) oracleOp {
	o := rotary{heads: heads(2, 1, 4), table: ropeTable(9, 4)}
	name := "rope"
	if norms {
		name, o.queryNorm, o.keyNorm = "rope with norms", r.normWeight(4), r.normWeight(4)
	}
	positions := []int{0, 8, 3}
	qkv := r.activations(len(positions), o.heads.QKVWidth())
	return oracleOp{
		name:     name,
		inputs:   []*mat.Dense{qkv},
		forward:  func() *mat.Dense { return o.forward(qkv, positions) },
		backward: func(ddst *mat.Dense) []*mat.Dense { return []*mat.Dense{o.backward(ddst, qkv, positions)} },
		autodiff: func(g graph, in []node) node {
			dst := g.place(g.cols(in[0], 12, 4), 12, 16)
			for h, weight := range []*mat.Dense{o.queryNorm, o.queryNorm, o.keyNorm} {
				head := g.cols(in[0], 4*h, 4)
				if norms {
					head = g.rmsNorm(head, weight, normEps)
				}
				dst = g.sum(dst, g.place(g.rotate(head, gathered(o.table, positions)), 4*h, 16))
			}
			return dst
		},
	}
}

func attentionOp(r *rig) oracleOp {
	h := heads(4, 2, 4)
	a := attention{h, r.activations(6, h.QKVWidth()), lineageOf([]branch{{none, 2}, {0, 2}, {0, 1}, {none, 1}}), 0, focus{}}
	visible := mat.NewDense(6, 6, []float64{
		1, 0, 0, 0, 0, 0,
		1, 1, 0, 0, 0, 0,
		1, 1, 1, 0, 0, 0,
		1, 1, 1, 1, 0, 0,
		1, 1, 0, 0, 1, 0,
		0, 0, 0, 0, 0, 1,
	})
	return oracleOp{
		name:   "attention",
		inputs: []*mat.Dense{a.qkv},
		forward: func() *mat.Dense {
			dst, _ := a.forward()
			return dst.value
		},
		backward: func(ddst *mat.Dense) []*mat.Dense {
			dst, lse := a.forward()
			return []*mat.Dense{a.backward(ddst, dst.value, lse.value).value}
		},
		autodiff: func(g graph, in []node) node {
			var outputs []node
			for head, kv := range []int{0, 0, 1, 1} {
				q, k, v := g.cols(in[0], 4*head, 4), g.cols(in[0], 16+4*kv, 4), g.cols(in[0], 24+4*kv, 4)
				outputs = append(outputs, g.place(g.attend(q, k, v, visible), 4*head, 16))
			}
			return g.sum(outputs...)
		},
	}
}

func swigluOp(r *rig) oracleOp {
	gateUp := r.activations(3, 8)
	return oracleOp{
		name:     "swiglu",
		inputs:   []*mat.Dense{gateUp},
		forward:  func() *mat.Dense { return gated(gateUp, kernels.Gate{}) },
		backward: func(ddst *mat.Dense) []*mat.Dense { return []*mat.Dense{gatedBackward(ddst, gateUp, kernels.Gate{})} },
		autodiff: func(g graph, in []node) node { return g.swiglu(g.cols(in[0], 0, 4), g.cols(in[0], 4, 4)) },
	}
}

func logprobsOp(r *rig) oracleOp {
	logits := r.activations(2, 3)
	picks := []kernels.Pick{{Token: 2, Temperature: 0.5}, {Token: 0, Temperature: 4}}
	return oracleOp{
		name:   "logprobs",
		inputs: []*mat.Dense{logits},
		forward: func() *mat.Dense {
			logp, _ := logprobs(logits, picks)
			return logp.value
		},
		backward: func(dlogp *mat.Dense) []*mat.Dense {
			_, lse := logprobs(logits, picks)
			dlogits := logprobsBackward(logits, lse.value, picks).value
			dlogits.Apply(func(i, _ int, x float64) float64 { return x * dlogp.At(i, 0) }, dlogits)
			return []*mat.Dense{dlogits}
		},
		autodiff: func(g graph, in []node) node {
			inverseTemperature := mat.NewDense(2, 3, []float64{2, 2, 2, 0.25, 0.25, 0.25})
			onehot := mat.NewDense(2, 3, []float64{0, 0, 1, 1, 0, 0})
			return g.picked(g.times(in[0], g.constant(inverseTemperature)), onehot)
		},
	}
}

func requireClose(t *testing.T, name string, got, want []float64, tolerance float64) {
	t.Helper()
	if floats.HasNaN(got) || floats.Norm(want, 2) < 0.01 || !(floats.Distance(got, want, math.Inf(1)) <= tolerance) {
		t.Errorf("%s:\n got %v\nwant %v", name, got, want)
	}
}

func flat(m mat.Matrix) []float64 { return mat.DenseCopyOf(m).RawMatrix().Data }

func TestOracleBackwardMatchesCentralDifferences(t *testing.T) {
	for _, op := range oracleOps() {
		t.Run(op.name, func(t *testing.T) {
			ddst := hostRig().activations(op.forward().Dims())
			for i, gradient := range op.backward(ddst) {
				values := op.inputs[i].RawMatrix().Data
				original := flat(op.inputs[i])
				want := fd.Gradient(nil, func(x []float64) float64 {
					copy(values, x)
					return floats.Dot(flat(op.forward()), flat(ddst))
				}, original, &fd.Settings{Formula: fd.Central})
				copy(values, original)
				requireClose(t, "gradient", flat(gradient), want, 1e-7)
			}
		})
	}
}
