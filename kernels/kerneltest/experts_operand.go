package kerneltest

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// expertsCase outlines one matmul of every expert.
type expertsCase struct {
	kernels.Mixture
	format          kernels.Format
	inputs, outputs int
	bias            bool
	shared          bool // a row's slots have one input
}

func (c expertsCase) String() string {
	return fmt.Sprintf("%v/%d-of-%dx%dx%d", c.format, c.Active, c.Experts, c.inputs, c.outputs)
}

func (c expertsCase) inputWidth() int {
	if c.shared {
		return c.inputs
	}
	return c.Active * c.inputs
}

// inputRows returns the input of each of the slots.
func (c expertsCase) inputRows(x *mat.Dense, slots []int) *mat.Dense {
	if !c.shared {
		return c.slotRows(x, slots)
	}
	rows := make([]int, len(slots))
	for i, slot := range slots {
		rows[i] = slot / c.Active
	}
	return gathered(x, rows)
}

// slotRows returns a row for each of the slots, which are numbered through all rows of m.
func (c expertsCase) slotRows(m *mat.Dense, slots []int) *mat.Dense {
	width := shapeOf(m).cols / c.Active
	result := mat.NewDense(len(slots), width, nil)
	for i, slot := range slots {
		result.SetRow(i, m.RawRowView(slot / c.Active)[slot%c.Active*width:][:width])
	}
	return result
}

// experts is an expertsCase with its weights, for the oracle and for the back end.
type experts struct {
	expertsCase
	weights  []weight
	biases   *mat.Dense
	adapters [][]adapter // by adapter and expert; all have the first expert's offsets, as the expert ops take them
	device   kernels.Experts
}

func (r *rig) newExperts(c expertsCase, adapters ...adapterCase) experts {
	e := experts{expertsCase: c}
	for range c.Experts {
		e.weights = append(e.weights, r.newWeight(c.format, c.outputs, c.inputs))
	}
	if c.bias {
		e.biases = r.random(kernels.F32, c.Experts, c.outputs, 1)
	}
	e.device = kernels.Experts{Weights: r.stack(e.weights...), Bias: r.denseInput(kernels.F32, e.biases)}
	for _, a := range adapters {
		e.adapters = append(e.adapters, r.newExpertAdapter(c, a))
		e.device.Site = kernels.Site{Index: adaptedSite, Widths: widths{c.outputs}}
	}
	return e
}

func (r *rig) newExpertAdapter(c expertsCase, a adapterCase) []adapter {
	block := a.rank * (c.inputs + c.outputs)
	each, size := make([]lowRank, c.Experts), 0
	for expert := range each {
		each[expert], size = r.newLowRank(a, c.inputs, widths{c.outputs})
		each[expert].scale = each[0].scale
		for i := range each[expert].parts {
			each[expert].parts[i].offset += expert * block
		}
	}
	device := r.uploadAdapter(size+(c.Experts-1)*block, each...)
	adapters := make([]adapter, c.Experts)
	for expert, l := range each {
		adapters[expert] = adapter{l, device}
	}
	return adapters
}

func (e experts) biasOf(expert int) *mat.Dense {
	if e.biases == nil {
		return nil
	}
	return rowsOf(e.biases, expert, 1)
}

func (e experts) adaptersOf(expert int) []adapter {
	var adapters []adapter
	for _, each := range e.adapters {
		adapters = append(adapters, each[expert])
	}
	return adapters
}

func (r *rig) expertsPlan(e experts, forwardOnly bool, forests ...*kernels.Forest) kernels.Plan {
	return r.sparsePlan(e.Mixture, max(e.inputs, e.outputs), forwardOnly, forests...)
}

// routes holds the expert of every slot, row after row.
type routes []int

// spread draws routes that leave the experts in idle without slots.
func (r *rig) spread(m kernels.Mixture, rows int, idle ...int) routes {
	var all routes
	for range rows {
		busy := slices.DeleteFunc(r.rng.Perm(m.Experts), func(expert int) bool { return slices.Contains(idle, expert) })
		all = append(all, busy[:m.Active]...)
	}
	return all
}

// groupsOf returns routes, for one active expert, that give each expert so many rows, in random order.
func (r *rig) groupsOf(sizes ...int) routes {
	var all routes
	for expert, size := range sizes {
		all = append(all, slices.Repeat([]int{expert}, size)...)
	}
	r.rng.Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
	return all
}

// logits returns what makes Route choose the routes.
func (all routes) logits(m kernels.Mixture) *mat.Dense {
	rows := len(all) / m.Active
	logits := mat.NewDense(rows, m.Experts, slices.Repeat([]float64{-math.MaxInt8}, rows*m.Experts))
	for slot, expert := range all {
		logits.Set(slot/m.Active, expert, -float64(slot%m.Active))
	}
	return logits
}

// slotsOf returns the slots that an expert has from first up to end.
func (all routes) slotsOf(expert, first, end int) []int {
	var slots []int
	for slot := first; slot < end; slot++ {
		if all[slot] == expert {
			slots = append(slots, slot)
		}
	}
	return slots
}

// follow makes the plan take the routes, after others that must leave no trace.
func (r *rig) follow(all routes, m kernels.Mixture, plan kernels.Plan) {
	for _, next := range []routes{r.spread(m, len(all)/m.Active), all} {
		r.route(router{m.Active, true}, r.logitsInput(next.logits(m)), plan)
	}
}
