package kerneltest

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

type routeCase struct {
	rows int
	kernels.Mixture
}

func mixture(active, experts int) kernels.Mixture {
	return kernels.Mixture{Experts: experts, Active: active}
}

func (c routeCase) String() string { return fmt.Sprintf("%dx%d-of-%d", c.rows, c.Active, c.Experts) }

func routeChecks(size Size) []Check {
	var checks []Check
	for _, c := range sized(size, []routeCase{
		{1, mixture(1, 1)}, {70, mixture(1, 5)}, {9, mixture(7, 7)}, {37, mixture(4, 33)}, {3, mixture(8, 128)},
		{5, mixture(kernels.MaxActive, kernels.MaxExperts)},
	}, []routeCase{{4100, mixture(8, 128)}, {2050, mixture(4, 32)}, {1100, mixture(kernels.MaxActive, kernels.MaxExperts-1)}}) {
		checks = append(checks,
			newCheck(fmt.Sprint("Route/", c), func(r *rig) { checkRoute(r, c, r.routerLogits(c)) }),
			newCheck(fmt.Sprint("RouteBackward/", c), func(r *rig) { checkRouteBackward(r, c) }),
		)
	}
	for _, c := range []routeCase{{12, mixture(3, 6)}, {12, mixture(8, 70)}} {
		checks = append(checks,
			newCheck(fmt.Sprint("Route/ties/", c), func(r *rig) { checkRoute(r, c, r.tiedLogits(c)) }),
			newCheck(fmt.Sprint("Route/not-finite/", c), func(r *rig) { checkRoute(r, c, r.wildLogits(c)) }),
		)
	}
	return append(checks,
		newCheck("Route/bits/any-batch", checkRouteInAnyBatch),
		repeatCheck("RouteBackward", func(r *rig) { checkRouteBackward(r, routeCase{20, mixture(4, 45)}) }),
	)
}

// routerLogits has rows far from zero, whose exponentials overflow or vanish unless the largest is taken off.
func (r *rig) routerLogits(c routeCase) *mat.Dense {
	logits := r.random(kernels.F32, c.rows, c.Experts, 2)
	for i := range c.rows {
		floats.AddConst([]float64{0, 0, 120, -120}[i%4], logits.RawRowView(i))
	}
	return rounded(kernels.F32, logits)
}

// tiedLogits has few values: zeros of both signs, and two that only fp32 tells apart. Its first row is flat.
func (r *rig) tiedLogits(c routeCase) *mat.Dense {
	logits := r.drawnFrom(shape{c.rows, c.Experts}, -1, math.Copysign(0, -1), 0, 1, 1+ulp)
	rowsOf(logits, 0, 1).Zero()
	rowsOf(logits, 1, 2).Copy(r.drawnFrom(shape{2, c.Experts}, math.Copysign(0, -1), 0))
	return logits
}

// wildLogits has rows with no finite logit, with fewer than the slots, and with infinite ones.
func (r *rig) wildLogits(c routeCase) *mat.Dense {
	nan, inf := math.NaN(), math.Inf(1)
	kinds := [][]float64{{nan}, {-inf}, {nan, -inf}, {inf}, {inf, nan, 1}, {nan, -inf, -3, 2}}
	logits := mat.NewDense(c.rows, c.Experts, nil)
	for i := range c.rows {
		rowsOf(logits, i, 1).Copy(r.drawnFrom(shape{1, c.Experts}, kinds[i%len(kinds)]...))
		if i >= len(kinds) {
			logits.Set(i, c.Experts-1, -5)
		}
	}
	return logits
}

func (r *rig) drawnFrom(s shape, values ...float64) *mat.Dense {
	return mapped(mat.NewDense(s.rows, s.cols, nil), func(float64) float64 { return values[r.rng.IntN(len(values))] })
}

// logitsInput pads rows with a value that would win. Poison would go unnoticed, since a NaN loses.
func (r *rig) logitsInput(logits *mat.Dense) kernels.Tensor {
	s := shapeOf(logits)
	width := kernels.RoundUp(s.cols, kernels.Align)
	padded := mat.NewDense(s.rows, width, slices.Repeat([]float64{0x1p100}, s.rows*width))
	padded.Copy(logits)
	return r.place(kernels.F32, shapeOf(padded), strided, readOnly, padded).SliceCols(0, s.cols)
}

// sparsePlan returns an empty plan that can hold the forests.
func (r *rig) sparsePlan(m kernels.Mixture, width int, forwardOnly bool, forests ...*kernels.Forest) kernels.Plan {
	l := limitsOf(smallHeads, width, forests...)
	l.Mixture, l.ForwardOnly = m, forwardOnly
	return r.newPlan(l)
}

func (r *rig) routePlan(c routeCase) kernels.Plan {
	f, _ := r.newForest(roots(c.rows))
	plan := r.sparsePlan(c.Mixture, 0, false, f)
	plan.Load(f)
	return plan
}

func (r *rig) route(o router, logits kernels.Tensor, plan kernels.Plan) (choices, weights kernels.Tensor) {
	choices, weights = r.denseOutput(kernels.I32, logits.Rows, o.active), r.denseOutput(kernels.F32, logits.Rows, o.active)
	r.Route(choices, weights, logits, o.normalise, plan)
	return choices, weights
}

// checkRoute leaves out the weights of a row whose largest logit is infinite, which has no softmax.
func checkRoute(r *rig, c routeCase, logits *mat.Dense) {
	plan, input := r.routePlan(c), r.logitsInput(logits)
	for _, o := range []router{{c.Active, true}, {c.Active, false}} {
		choices, weights := r.route(o, input, plan)
		wantChoices, want := o.forward(logits)
		requireSameBits("choices", r.read(choices), wantChoices)
		got := r.read(weights)
		for i := range c.rows {
			if finite(floats.Max(withoutNaN(logits.RawRowView(i)))) {
				name := fmt.Sprintf("with normalise %v, row %d of weights", o.normalise, i)
				r.expectValues(name, rowsOf(got, i, 1), kernels.F32, want.rows(i, 1))
			}
		}
	}
}

func checkRouteInAnyBatch(r *rig) {
	c := routeCase{batchRows, mixture(3, 37)}
	logits := r.logitsInput(r.routerLogits(c))
	requireAnyBatch(func(first, count int) *mat.Dense {
		choices, weights := r.route(router{c.Active, false}, logits.SliceRows(first, count), r.routePlan(routeCase{count, c.Mixture}))
		return sideBySide(r.read(choices), r.read(weights))
	})
}

func checkRouteBackward(r *rig, c routeCase) {
	logits, dweights := r.routerLogits(c), r.random(kernels.F32, c.rows, c.Active, 1)
	plan, input := r.routePlan(c), r.logitsInput(logits)
	for _, o := range []router{{c.Active, true}, {c.Active, false}} {
		choices, _ := r.route(o, input, plan)
		dlogits := r.output(c.rows, c.Experts)
		r.RouteBackward(dlogits, r.denseInput(kernels.F32, dweights), choices, input, o.normalise, plan)
		r.expect(fmt.Sprintf("with normalise %v, dlogits", o.normalise), dlogits, o.backward(dweights, logits))
	}
}
