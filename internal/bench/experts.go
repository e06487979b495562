package bench

import (
	"fmt"
	"math"
	"slices"

	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// expertsBench is one matmul of every expert, with operands for its largest batch. Its tensors have a row
// per slot, but for a shared x. The slots go to the experts in turn, so all get an equal share.
type expertsBench struct {
	*session
	kernels.Mixture
	shape                 string
	inputs, outputs, rank int
	slotsPerInput         int
	weights               kernels.Stack // with more matrices than there are experts
	adapter               kernels.Adapter
	plan                  kernels.Plan
	hostW                 frozen  // the rows of one expert after another
	hostA, hostB          pattern // the same
	hostX, hostDY         pattern
	x, u, y, dx, du, dy   kernels.Tensor
	grad                  kernels.Tensor
	logits                kernels.Tensor
	choices, shares       kernels.Tensor
}

func benchExperts(s *session, c model.Config, name string, site lora.Site, rowCounts []int, rank int) {
	if !s.wants("ExpertLinear", "ExpertLinearBackward") {
		return
	}
	b := &expertsBench{session: s, Mixture: c.Mixture, inputs: site[0].In, outputs: site[0].Out, rank: rank, slotsPerInput: 1}
	if name == "gate-up" {
		b.slotsPerInput = b.Active
	}
	b.shape = fmt.Sprintf("%s %dx%d, %s", name, b.inputs, b.outputs, mixtureShape(b.Mixture))
	rows := slices.Max(rowCounts)
	b.makeWeights(c.FormatOf(site))
	b.makeAdapter()
	b.makeRoutes(rows)
	slots := rows * b.Active
	b.hostX, b.x = s.activations(slots/b.slotsPerInput, b.inputs)
	b.hostDY, b.dy = s.activations(slots, b.outputs)
	_, b.u = s.activations(slots, rank)
	b.y, b.dx, b.du = s.tensor(s.dtype, slots, b.outputs), s.tensor(s.dtype, slots, b.inputs), s.tensor(s.dtype, slots, rank)
	b.grad = s.tensor(kernels.F32, 1, b.adapter.Weights.Cols)
	b.plan = s.plan(kernels.Limits{
		Heads: c.Heads, Mixture: b.Mixture, Width: transformer.Widest(c), Context: rows, Rows: rows, Segments: 1, Adapters: 1, Rank: rank,
	})
	s.forwardAndBackward(rowCounts, b.forward, b.backward)
}

func (b *expertsBench) makeWeights(f kernels.Format) {
	b.hostW = b.frozen(f, b.inputs)
	b.weights = b.stack(b.hostW, b.outputs, b.Experts+copiesOf(matrixBytes(f, b.outputs, b.inputs)))
	for i := 0; i < b.weights.Count && b.ok(); i++ {
		b.hostW.fromRow(i*b.outputs).uploader(b.device, b.outputs)(b.weights.At(i))
	}
}

func (b *expertsBench) blockSize() int { return b.rank * (b.inputs + b.outputs) }

func (b *expertsBench) makeAdapter() {
	b.hostA, b.hostB = b.pattern(b.inputs, 1/math.Sqrt(float64(b.inputs))), b.pattern(b.outputs, 0.1)
	var data []byte
	for expert := range b.Experts {
		data = append(data, b.hostA.fromRow(expert*b.rank).bytes(b.dtype, b.rank)...)
		data = append(data, b.hostB.fromRow(expert*b.rank).bytes(b.dtype, b.rank)...)
	}
	b.adapter = b.uploadAdapter(data, []int32{0, -1, -1}, b.rank)
}

func (b *expertsBench) makeRoutes(rows int) {
	stride := kernels.RoundUp(b.Experts, kernels.Align)
	logits := make([]float32, rows*stride)
	for slot := range rows * b.Active {
		logits[slot/b.Active*stride+slot%b.Experts] = float32(b.Active - slot%b.Active)
	}
	b.logits = b.upload(kernels.F32, rows, stride, kernels.Bytes(logits)).SliceCols(0, b.Experts)
	b.choices, b.shares = b.tensor(kernels.I32, rows, b.Active), b.tensor(kernels.F32, rows, b.Active)
}

// load routes the rows, and returns how many experts they use.
func (b *expertsBench) load(rows int) int {
	loadAdapted(b.plan, b.adapter, rows)
	b.device.Route(b.choices.SliceRows(0, rows), b.shares.SliceRows(0, rows), b.logits.SliceRows(0, rows), true, b.plan)
	return min(rows*b.Active, b.Experts)
}

// operands moves on through the stack with each call, so that a few experts do not stay in the cache.
func (b *expertsBench) operands(call, used int) kernels.Experts {
	first := call * used % (b.weights.Count - b.Experts + 1)
	return kernels.Experts{
		Weights: kernels.Stack{First: b.weights.At(first), Count: b.Experts},
		Site:    kernels.Site{Widths: [kernels.MaxParts]int{b.outputs}},
	}
}

// sideBySide views the first rows of t as rows of count each.
func sideBySide(t kernels.Tensor, rows, count int) kernels.Tensor {
	return kernels.View(t.Buffer(), t.DType, rows, count*t.Cols)
}

func (b *expertsBench) forward(rows int) {
	used, slots := b.load(rows), rows*b.Active
	x, u, y := sideBySide(b.x, rows, b.Active/b.slotsPerInput), sideBySide(b.u, rows, b.Active), sideBySide(b.y, rows, b.Active)
	b.measure(work{
		op: "ExpertLinear", shape: b.shape, format: b.hostW.format, rows: rows,
		flops: 2 * slots * (b.inputs*b.outputs + b.blockSize()),
		bytes: used*(b.weights.First.Buf.Size+b.blockSize()*b.dtype.Size()) + bytesOf(x, u, y),
		run:   func(call int) { b.device.ExpertLinear(y, u, x, b.operands(call, used), b.plan) },
		check: func() { b.probe(slots, b.outputs, b.checkOutput) },
	})
}

func (b *expertsBench) checkOutput(slot, col int) {
	expert, x, r := slot%b.Experts, b.hostX.row(slot/b.slotsPerInput), col%b.rank
	b.expect("u", b.u, slot, r, dot(adapterScale, x, b.hostA.row(expert*b.rank+r)))
	want := dot(1, x, b.hostW.row(expert*b.outputs+col))
	want.addProducts(1, b.read(b.u.SliceRows(slot, 1)), b.hostB.fromRow(expert*b.rank).column(col, b.rank))
	b.expect("dst", b.y, slot, col, want)
}

func (b *expertsBench) backward(rows int) {
	used, slots := b.load(rows), rows*b.Active
	b.device.Zero(b.grad)
	x, u := sideBySide(b.x, rows, b.Active/b.slotsPerInput), sideBySide(b.u, rows, b.Active)
	dx, du, dy := sideBySide(b.dx, rows, b.Active), sideBySide(b.du, rows, b.Active), sideBySide(b.dy, rows, b.Active)
	b.measure(work{
		op: "ExpertLinearBackward", shape: b.shape, format: b.hostW.format, rows: rows,
		flops: 2 * slots * (b.inputs*b.outputs + 2*b.blockSize()),
		bytes: used*(b.weights.First.Buf.Size+b.blockSize()*(b.dtype.Size()+kernels.F32.Size())) + bytesOf(x, u, dx, du, dy),
		run: func(call int) {
			b.device.ExpertLinearBackward(dx, b.grad, du, dy, u, x, b.operands(call, used), b.plan)
		},
		check: func() {
			b.probe(slots, b.inputs, b.checkInputGradient)
			b.probe(used, b.rank, func(expert, r int) { b.checkAdapterGradient(expert, r, slots) })
		},
	})
}

func (b *expertsBench) checkInputGradient(slot, col int) {
	expert, dy, r := slot%b.Experts, b.hostDY.row(slot), col%b.rank
	b.expect("du", b.du, slot, r, dot(adapterScale, dy, b.hostB.row(expert*b.rank+r)))
	want := dot(1, dy, b.hostW.fromRow(expert*b.outputs).column(col, b.outputs))
	want.addProducts(1, b.read(b.du.SliceRows(slot, 1)), b.hostA.fromRow(expert*b.rank).column(col, b.rank))
	b.expect("dx", b.dx, slot, col, want)
}

// checkAdapterGradient looks at one element in row r of an expert's A, and one of its B.
func (b *expertsBench) checkAdapterGradient(expert, r, slots int) {
	input, output := b.rng.IntN(b.inputs), b.rng.IntN(b.outputs)
	u, du := b.read(b.u.SliceCols(r, 1)), b.read(b.du.SliceCols(r, 1))
	x, dy := b.hostX.column(input, slots), b.hostDY.column(output, slots)
	var wantA, wantB sum
	for slot := expert; slot < slots; slot += b.Experts {
		wantA.add(du[slot] * x[slot/b.slotsPerInput])
		wantB.add(u[slot] * dy[slot])
	}
	block := expert * b.blockSize()
	b.expect("grad", b.grad, 0, block+r*b.inputs+input, wantA)
	b.expect("grad", b.grad, 0, block+b.rank*b.inputs+r*b.outputs+output, wantB)
}
