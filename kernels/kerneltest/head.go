package kerneltest

import (
	"fmt"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// headCase is a matmul with the zero Site, such as the one that makes logits.
type headCase struct{ rows, hidden, vocab int }

func (c headCase) String() string { return fmt.Sprintf("%dx%dx%d", c.rows, c.hidden, c.vocab) }

func (r *rig) newHead(c headCase) layer {
	return r.newLayer(linearCase{inputs: c.hidden, parts: widths{c.vocab}})
}

func headChecks(size Size) []Check {
	var checks []Check
	for _, c := range sized(size,
		[]headCase{{1, 8, 1}, {3, 72, 4099}, {39, 136, 251}, {70, 64, 256}, {131, 40, 133}},
		[]headCase{{9, 64, 151936}, {70, 128, 49153}, {1030, 576, 1001}},
	) {
		checks = append(checks,
			newCheck(fmt.Sprint("Linear/head/", c), func(r *rig) { checkHead(r, c) }),
			newCheck(fmt.Sprint("LinearBackward/head/", c), func(r *rig) { checkHeadBackward(r, c) }),
		)
	}
	for _, c := range sized(size, []headCase{{batchRows, 200, 77}}, []headCase{{batchRows, 1024, 9001}}) {
		checks = append(checks, newCheck(fmt.Sprint("Linear/bits/head/", c), func(r *rig) { checkHeadInAnyBatch(r, c) }))
	}
	for _, c := range sized(size, []headCase{{batchRows, 40, 77}}, []headCase{{batchRows, 576, 9001}}) {
		checks = append(checks, newCheck(fmt.Sprint("Linear/bits/adapted-head/", c), func(r *rig) { checkAdaptedHead(r, c) }))
	}
	return checks
}

func (r *rig) logitsOf(head layer, x kernels.Tensor) kernels.Tensor {
	logits := r.place(kernels.F32, shape{x.Rows, head.outputs()}, strided, writable, nil)
	r.Linear(logits, absent, x, head.device, nil)
	return logits
}

func checkHead(r *rig, c headCase) {
	head, x := r.newHead(c), r.activations(c.rows, c.hidden)
	want := baseLinear(x, head.weight, nil)
	r.expect("logits", r.logitsOf(head, r.input(x)), want)
	if c.vocab%kernels.Align == 0 {
		dst := r.output(c.rows, c.vocab)
		r.Linear(dst, absent, r.input(x), head.device, nil)
		r.expect("dst", dst, want)
	}
}

func checkHeadBackward(r *rig, c headCase) {
	head, dy := r.newHead(c), r.activations(c.rows, c.vocab)
	dx := r.output(c.rows, c.hidden)
	r.LinearBackward(dx, absent, absent, r.input(dy), absent, absent, head.device, nil)
	r.expect("dx", dx, product(1, dy, head.weight))
}

// checkHeadInAnyBatch is the sharpest test of a matmul's order, since no rounding to bf16 hides a change.
func checkHeadInAnyBatch(r *rig, c headCase) {
	head, x := r.newHead(c), r.input(r.activations(c.rows, c.hidden))
	requireAnyBatch(func(first, count int) *mat.Dense {
		return r.read(r.logitsOf(head, x.SliceRows(first, count)))
	})
}

// checkAdaptedHead makes logits with a Site. Rows without an adapter must get the bits of the plain head,
// which is the same matrix without the rows that pad it.
func checkAdaptedHead(r *rig, c headCase) {
	width := kernels.RoundUp(c.vocab, kernels.Align)
	head := r.newLayer(linearCase{inputs: c.hidden, parts: widths{width}, adapters: mixedAdapters})
	values := r.activations(c.rows, c.hidden)
	x := r.input(values)
	run := func(first, count int) (logits, u kernels.Tensor) {
		f := r.adaptedForest(window(mixedRuns, first, count), head.adapters)
		logits = r.place(kernels.F32, shape{count, width}, strided, writable, nil)
		if f.Rank() > 0 {
			u = r.output(count, f.Rank())
		}
		r.Linear(logits, u, x.SliceRows(first, count), head.device, r.load(f, smallHeads, max(c.hidden, width)))
		return logits, u
	}
	requireAnyBatch(func(first, count int) *mat.Dense {
		logits, _ := run(first, count)
		return r.read(logits)
	})

	logits, u := run(0, c.rows)
	plain := r.place(kernels.F32, shape{c.rows, c.vocab}, strided, writable, nil)
	r.Linear(plain, absent, x, kernels.Linear{Weight: head.device.Weight.FirstRows(c.vocab)}, nil)
	want, first := baseLinear(values, head.weight, nil), 0
	for _, s := range mixedRuns {
		if s.adapter == none || len(head.adapters[s.adapter].parts) == 0 {
			got := logits.SliceRows(first, s.rows).SliceCols(0, c.vocab)
			requireSameBits("logits against the plain head", r.read(got), r.read(plain.SliceRows(first, s.rows)))
		} else {
			a := head.adapters[s.adapter]
			a.forward(want.rows(first, s.rows), rowsOf(values, first, s.rows), func(_ adaptedPart, want estimate) *mat.Dense {
				return r.expect("u", u.SliceRows(first, s.rows).SliceCols(0, a.rank), want)
			})
		}
		first += s.rows
	}
	r.expect("logits", logits, want)
}
