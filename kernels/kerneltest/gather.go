package kerneltest

import (
	"fmt"
	"slices"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

type gatherCase struct {
	src   shape
	picks int
}

func (c gatherCase) String() string { return fmt.Sprintf("%d-of-%v", c.picks, c.src) }

func gatherChecks(size Size) []Check {
	var checks []Check
	for _, c := range sized(size,
		[]gatherCase{{shape{1, 8}, 1}, {shape{45, 72}, 60}, {shape{9, 1096}, 3}, {shape{2, 40}, 70}},
		[]gatherCase{{shape{1500, 1024}, 1100}},
	) {
		checks = append(checks,
			newCheck(fmt.Sprint("Gather/", c), func(r *rig) { checkGather(r, c) }),
			newCheck(fmt.Sprint("Scatter/", c), func(r *rig) { checkScatter(r, c) }),
			newCheck(fmt.Sprint("GatherBackward/", c), func(r *rig) { checkGatherBackward(r, c) }),
		)
	}
	return append(checks, repeatCheck("GatherBackward", func(r *rig) { checkGatherBackward(r, gatherCase{shape{5, 40}, 70}) }))
}

func (r *rig) pickRows(c gatherCase) []int {
	rows := make([]int, c.picks)
	for i := range rows {
		rows[i] = r.rng.IntN(c.src.rows)
	}
	return rows
}

func checkGather(r *rig, c gatherCase) {
	src, rows := r.activations(c.src.rows, c.src.cols), r.pickRows(c)
	dst := r.output(c.picks, c.src.cols)
	r.Gather(dst, r.input(src), r.denseInput(kernels.I32, column(rows)))
	requireSameBits("dst", r.read(dst), gathered(src, rows))
}

// checkScatter sends the source's rows to c.picks places. Those that find none, and every fifth, are skipped.
func checkScatter(r *rig, c gatherCase) {
	src, want := r.activations(c.src.rows, c.src.cols), r.activations(c.picks, c.src.cols)
	dst := r.inout(want)
	rows := r.rng.Perm(max(c.src.rows, c.picks))[:c.src.rows]
	for i, row := range rows {
		if row >= c.picks || i%5 == 4 {
			rows[i] = none
		} else {
			want.SetRow(row, src.RawRowView(i))
		}
	}
	r.Scatter(dst, r.input(src), r.denseInput(kernels.I32, column(rows)))
	requireSameBits("dst", r.read(dst), want)
}

func checkGatherBackward(r *rig, c gatherCase) {
	ddst, weights, rows := r.activations(c.picks, c.src.cols), r.random(kernels.F32, c.picks, 1, 1), r.pickRows(c)
	slices.Sort(rows)
	dsrc := r.output(c.src.rows, c.src.cols)
	r.GatherBackward(dsrc, r.input(ddst), r.denseInput(kernels.I32, column(rows)), r.denseInput(kernels.F32, weights))
	scatter := mat.NewDense(c.src.rows, c.picks, nil)
	for i, row := range rows {
		scatter.Set(row, i, weights.At(i, 0))
	}
	r.expect("dsrc", dsrc, product(1, scatter, ddst))
}
