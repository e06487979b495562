package grpo_test

import (
	"math"
	"slices"
	"testing"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"lockstep/engine"
)

// The losses are package engine's. They are tested here to keep gorgonia out of the engine's test binary,
// which travels in the GPU bundle.

// lossGraph writes the losses as their definitions read, for gorgonia to differentiate.
type lossGraph struct {
	graph *gorgonia.ExprGraph
	count int
}

func (g *lossGraph) vector(values []float64) *gorgonia.Node {
	g.count++ // nodes with equal names would be merged
	value := tensor.New(tensor.WithBacking(slices.Clone(values)))
	return gorgonia.NodeFromAny(g.graph, value, gorgonia.WithName(string(rune('a'+g.count))))
}

func (g *lossGraph) sub(a, b *gorgonia.Node) *gorgonia.Node { return gorgonia.Must(gorgonia.Sub(a, b)) }

func (g *lossGraph) mul(a, b *gorgonia.Node) *gorgonia.Node {
	return gorgonia.Must(gorgonia.HadamardProd(a, b))
}

func (g *lossGraph) neg(a *gorgonia.Node) *gorgonia.Node { return gorgonia.Must(gorgonia.Neg(a)) }
func (g *lossGraph) exp(a *gorgonia.Node) *gorgonia.Node { return gorgonia.Must(gorgonia.Exp(a)) }

func (g *lossGraph) min(a, b *gorgonia.Node) *gorgonia.Node {
	return g.sub(a, gorgonia.Must(gorgonia.Rectify(g.sub(a, b))))
}

func (g *lossGraph) max(a, b *gorgonia.Node) *gorgonia.Node { return g.neg(g.min(g.neg(a), g.neg(b))) }

func TestLossesMatchAutodiff(t *testing.T) {
	const low, high = 0.8, 1.28
	// Ratios below, within and above the bounds, with advantages of each sign.
	ratios := []float64{0.5, 0.9, 1, 1.1, 2, 0.5, 0.9, 1, 1.1, 2, 3}
	clipped := []float64{low, 0.9, 1, 1.1, high, low, 0.9, 1, 1.1, high, high}
	weights := []float64{1.5, 0.3, 2, 0.7, 1, -0.5, -1.2, -2, -0.1, -1, 0}
	logp := make([]float32, len(ratios))
	logp64, other := make([]float64, len(ratios)), make([]float64, len(ratios))
	for i, ratio := range ratios {
		logp[i] = -1 - float32(i)/4
		logp64[i] = float64(logp[i])
		other[i] = logp64[i] - math.Log(ratio)
	}
	all := func(value float64) []float64 { return slices.Repeat([]float64{value}, len(ratios)) }

	tests := map[string]struct {
		ours       func(logp, other, weight float64) (float64, float64)
		definition func(g *lossGraph, logp, other, weight *gorgonia.Node) *gorgonia.Node
	}{
		"cross entropy": {
			func(l, _, w float64) (float64, float64) { return engine.CrossEntropy(l, w) },
			func(g *lossGraph, l, _, w *gorgonia.Node) *gorgonia.Node { return g.neg(g.mul(w, l)) },
		},
		"importance sampling": {
			engine.ImportanceSampling,
			func(g *lossGraph, l, o, a *gorgonia.Node) *gorgonia.Node { return g.neg(g.mul(g.exp(g.sub(l, o)), a)) },
		},
		"ppo": {
			func(l, o, a float64) (float64, float64) { return engine.PPO(l, o, a, low, high) },
			func(g *lossGraph, l, o, a *gorgonia.Node) *gorgonia.Node {
				ratio := g.exp(g.sub(l, o))
				clip := g.min(g.max(ratio, g.vector(all(low))), g.vector(all(high)))
				return g.neg(g.min(g.mul(ratio, a), g.mul(clip, a)))
			},
		},
		"cispo": {
			func(l, o, a float64) (float64, float64) { return engine.CISPO(l, o, a, low, high) },
			func(g *lossGraph, l, _, a *gorgonia.Node) *gorgonia.Node {
				return g.neg(g.mul(g.mul(g.vector(clipped), a), l))
			},
		},
		"kl": {
			engine.KL,
			func(g *lossGraph, l, f, w *gorgonia.Node) *gorgonia.Node {
				d := g.sub(f, l)
				return g.mul(w, g.sub(g.sub(g.exp(d), d), g.vector(all(1))))
			},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			g := &lossGraph{graph: gorgonia.NewGraph()}
			input := g.vector(logp64)
			total := gorgonia.Must(gorgonia.Sum(test.definition(g, input, g.vector(other), g.vector(weights))))
			wantLoss, wantGradient := differentiate(t, g, total, input)

			dlogp := make([]float32, len(logp))
			loss := engine.SumTokens(func(_, target int, logp float64) (float64, float64) {
				return test.ours(logp, other[target], weights[target])
			})(0, dlogp, logp)
			if !(math.Abs(loss-wantLoss) <= 1e-12) {
				t.Errorf("the loss is %v, want %v", loss, wantLoss)
			}
			for i, want := range wantGradient {
				if !(math.Abs(float64(dlogp[i])-want) <= 1e-7*math.Abs(want)+1e-12) {
					t.Errorf("ratio %v, weight %v: the derivative is %v, want %v", ratios[i], weights[i], dlogp[i], want)
				}
			}
		})
	}
}

func differentiate(t *testing.T, g *lossGraph, total, input *gorgonia.Node) (float64, []float64) {
	t.Helper()
	gradients, err := gorgonia.Grad(total, input)
	check(t, err)
	var value, gradient gorgonia.Value
	gorgonia.Read(total, &value)
	gorgonia.Read(gradients[0], &gradient)
	machine := gorgonia.NewTapeMachine(g.graph)
	check(t, machine.RunAll())
	check(t, machine.Close())
	return value.Data().(float64), gradient.Data().([]float64)
}

func TestKLCheckValue(t *testing.T) {
	loss, dlogp := engine.KL(-1, -1.5, 1)
	if !(math.Abs(loss-0.106531) < 1e-6 && math.Abs(dlogp-0.393469) < 1e-6) {
		t.Errorf("at d = -0.5, got %v and %v, want 0.106531 and 0.393469", loss, dlogp)
	}
}

func TestReinforceComparesAcrossTheBatch(t *testing.T) {
	config := oneStep()
	config.Estimator, config.ScaleRewards = "reinforce", "none"
	var advantages []float64
	for _, group := range new(scripted).step(t, config, "4", "1", "x", "1").Groups {
		advantages = append(advantages, group.Episodes[0].Advantage)
	}
	assertNear(t, "advantages", advantages, 2, -1, 0, -1)
}
