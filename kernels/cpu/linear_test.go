package cpu

import (
	"slices"
	"testing"

	"lockstep/kernels"
)

// view reads a tensor's memory as a matrix with any strides.
type view struct {
	values           []float32
	rowStep, colStep int
}

func viewOf(t kernels.Tensor) view {
	return view{elements[float32](t.Addr, t.Buffer().Size/kernels.F32.Size()), t.Stride, 1}
}

func (v view) transposed() view { return view{v.values, v.colStep, v.rowStep} }

func (v view) at(row, col int) *float32 { return &v.values[row*v.rowStep+col*v.colStep] }

func addProduct(dst kernels.Tensor, a, b view, depth int) {
	c := viewOf(dst)
	for i := range dst.Rows {
		for j := range dst.Cols {
			sum := *c.at(i, j)
			for k := range depth {
				sum += *a.at(i, k) * *b.at(k, j)
			}
			*c.at(i, j) = sum
		}
	}
}

// block returns A and B of one part, from weights that are laid out like the adapter's.
func block(weights kernels.Tensor, a kernels.Adapter, part, inputs, outputs int) (kernels.Tensor, kernels.Tensor) {
	offset := int(elements[int32](a.Offsets.Addr, kernels.MaxParts)[part])
	sizeA := a.Rank * inputs
	return kernels.View(weights.SliceCols(offset, sizeA).Buffer(), kernels.F32, a.Rank, inputs),
		kernels.View(weights.SliceCols(offset+sizeA, a.Rank*outputs).Buffer(), kernels.F32, a.Rank, outputs)
}

// The sizes are just past a block of rows, a block of panels and a slice of the sum, in both directions,
// with parts that end inside a panel. The operands are small integers, so the results must be exact.
func TestLinearAcrossCacheBlocks(t *testing.T) {
	checkLinear(t, 491, 424, 16, kernels.Site{Widths: [...]int{200, 184, 24}})
}

// With few rows a task has several blocks, and the threads divide the ranks, which fill a gradient's scratch.
func TestLinearWithFewRowsAndManyRanks(t *testing.T) {
	checkLinear(t, 17, 264, 80, kernels.Site{Widths: [...]int{1000, 1400, 24}})
}

func checkLinear(t *testing.T, rows, inputs, rank int, site kernels.Site) {
	outputs := site.Widths[0] + site.Widths[1] + site.Widths[2]
	host := newFixture(t, Options{Threads: 1})
	w, x, dy := host.integers(outputs, inputs), host.integers(rows, inputs), host.integers(rows, outputs)
	adapter := host.adapter(site, inputs, rank)
	zeros := func(rows, cols int) kernels.Tensor { return host.tensor(kernels.F32, rows, cols) }

	wantY, wantDx, wantGrad := zeros(rows, outputs), zeros(rows, inputs), zeros(1, adapter.Weights.Cols)
	addProduct(wantY, viewOf(x), viewOf(w).transposed(), inputs)
	addProduct(wantDx, viewOf(dy), viewOf(w), outputs)
	first := 0
	for part, width := range site.Widths {
		a, b := block(adapter.Weights, adapter, part, inputs, width)
		da, db := block(wantGrad, adapter, part, inputs, width)
		u, du, dpart := zeros(rows, rank), zeros(rows, rank), viewOf(dy.SliceCols(first, width))
		addProduct(u, viewOf(x), viewOf(a).transposed(), inputs)
		addProduct(wantY.SliceCols(first, width), viewOf(u), viewOf(b), rank)
		addProduct(du, dpart, viewOf(b).transposed(), width)
		addProduct(wantDx, viewOf(du), viewOf(a), rank)
		addProduct(da, viewOf(du).transposed(), viewOf(x), rows)
		addProduct(db, viewOf(u).transposed(), dpart, rows)
		first += width
	}

	for _, set := range instructionSets {
		t.Run(set, func(t *testing.T) {
			for _, threads := range []int{1, 3} {
				f := newFixture(t, Options{Threads: threads, Instructions: set})
				l, p := kernels.Linear{Weight: f.matrix(w), Site: site}, f.plan(smolHeads, sequence(rows, adapter))
				y, dx, grad := f.integers(rows, outputs), f.integers(rows, inputs), zeros(1, wantGrad.Cols)
				u, du := f.integers(rows, 3*rank), f.integers(rows, 3*rank)
				f.Linear(y, u, x, l, p)
				f.LinearBackward(dx, grad, du, dy, u, x, l, p)
				for name, pair := range map[string][2]kernels.Tensor{"y": {y, wantY}, "dx": {dx, wantDx}, "grad": {grad, wantGrad}} {
					if !slices.Equal(values(pair[0]), values(pair[1])) {
						t.Errorf("%s is wrong with %d threads", name, threads)
					}
				}
			}
		})
	}
}
