package kerneltest

import (
	"fmt"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

func graphChecks() []Check {
	return []Check{
		newCheck("Capture/order", checkCaptureOrder),
		newCheck("Capture/bits/decode", checkGraphDecode),
	}
}

func (r *rig) capture(step func()) kernels.Graph {
	graph, err := r.Capture(step)
	must(err)
	r.cleanups = append(r.cleanups, graph.Free)
	return graph
}

// checkCaptureOrder requires that capturing runs nothing, and that a launch sees the uploads before it only.
func checkCaptureOrder(r *rig) {
	const cols = 24
	before, first, second := r.activations(1, cols), r.activations(1, cols), r.activations(1, cols)
	src, dst := r.denseInout(first), r.place(r.dtype, shapeOf(before), dense, writable, before)
	graph := r.capture(func() { r.Convert(dst, src) })
	requireSameBits("dst before the launch", r.read(dst), before)
	graph.Launch()
	data := make([]byte, src.Buffer().Size)
	encode(data, kernels.F32, second.RawRowView(0))
	r.Upload(src.Buffer(), data)
	requireSameBits("dst after the first launch", r.read(dst), first)
	graph.Launch()
	requireSameBits("dst after the second launch", r.read(dst), second)
}

// decoder is a one-layer model that uses every forward op.
type decoder struct {
	heads            kernels.Heads
	qkv, gateUp      layer
	head             layer
	norm             kernels.Tensor
	rope             kernels.Rope
	hidden, vocab    int
	sequences, width int
}

func (r *rig) newDecoder(sequences, context int) decoder {
	d := decoder{heads: heads(2, 1, 64), hidden: 40, vocab: 77, sequences: sequences}
	d.width = d.heads.QKVWidth()
	adapters := []adapterCase{{rank: 32}, {16, []int{1}}, {rank: 32}}
	d.qkv = r.newLayer(linearCase{d.hidden, widths{d.heads.QueryWidth(), d.heads.KVWidth(), d.heads.KVWidth()}, true, adapters})
	d.gateUp = r.newLayer(linearCase{inputs: d.heads.QueryWidth(), parts: widths{d.hidden, d.hidden}})
	d.gateUp.device.Site = kernels.Site{Index: adaptedSite + 1, Widths: d.gateUp.parts}
	d.head = r.newHead(headCase{hidden: d.hidden, vocab: d.vocab})
	d.norm = r.denseInput(kernels.F32, r.normWeight(d.hidden))
	_, d.rope = r.newRope(ropeCase{d.heads, true}, context)
	return d
}

// newStep returns the ops from tokens to sampled tokens, and a reader of their results.
func (r *rig) newStep(d decoder, rows int, pages kernels.Tensor, plan kernels.Plan) (step func(), results func() *mat.Dense) {
	x, normed, mixed := r.output(rows, d.hidden), r.output(rows, d.hidden), r.output(rows, d.hidden)
	qkv, u := r.output(rows, d.width), r.output(rows, kernels.MaxParts*d.qkv.adapters[0].rank)
	attention, gateUp := r.output(rows, d.heads.QueryWidth()), r.output(rows, 2*d.hidden)
	last, picked := make([]int, d.sequences), r.output(d.sequences, d.hidden)
	draws := make([]kernels.Draw, d.sequences)
	for i := range draws {
		last[i], draws[i] = rows-1-i, draw(1, 0, 0.9, 0.4)
	}
	lastIn, drawsIn := r.denseInput(kernels.I32, column(last)), r.records(kernels.Bytes(draws), kernels.DrawWidth)
	logits := r.place(kernels.F32, shape{d.sequences, d.vocab}, strided, writable, nil)
	tokens, logp := r.denseOutput(kernels.I32, d.sequences, 1), r.denseOutput(kernels.F32, d.sequences, 1)
	step = func() {
		r.Embed(x, d.head.device.Weight, plan)
		r.AddNorm(normed, absent, x, absent, d.norm, normEps)
		r.Linear(qkv, u, normed, d.qkv.device, plan)
		r.RopeStore(qkv, pages, qkv, d.rope, plan)
		r.Attention(attention, absent, qkv, pages, kernels.Focus{}, plan)
		r.Linear(gateUp, u.SliceCols(0, u.Cols/kernels.MaxParts*2), attention, d.gateUp.device, plan)
		r.SwiGLU(mixed, gateUp, kernels.Gate{})
		r.AddNorm(normed, x, x, mixed, d.norm, normEps)
		r.Gather(picked, normed, lastIn)
		r.Linear(logits, absent, picked, d.head.device, nil)
		r.Sample(tokens, logp, logits, drawsIn)
	}
	return step, func() *mat.Dense { return sideBySide(r.read(tokens), r.read(logp), r.read(picked)) }
}

// vary gives a forest new tokens and, with the step, other adapters in the same slots and another order of rows.
func (r *rig) vary(f *kernels.Forest, d decoder, step int) {
	r.fillTokens(f, d.vocab)
	f.Adapters = []kernels.Adapter{d.qkv.adapters[step%2*2].device, d.qkv.adapters[1].device}
	for i := range f.Segments {
		f.Segments[i].Adapter = (i+step/2)%3 - 1
	}
	if step%3 == 2 {
		f.Segments[0], f.Segments[1] = f.Segments[1], f.Segments[0]
	}
}

// checkGraphDecode decodes across the edges of a page and a span, eagerly and with a graph for each Shape.
func checkGraphDecode(r *rig) {
	s := decodeAfter(6, kernels.SpanSize-3, kernels.PageSize-2, 4)
	forests, pool := r.forests(s)
	d := r.newDecoder(len(s[0]), s.lengths()[0])
	for i, f := range forests {
		r.vary(f, d, i)
	}
	plan := r.newPlan(limitsOf(d.heads, d.width, forests...))
	eagerPages, graphPages := r.pages(pool, d.heads), r.pages(pool, d.heads)
	plan.Load(forests[0])
	prefill, _ := r.newStep(d, forests[0].Rows(), eagerPages, plan)
	prefill()
	r.Upload(graphPages.Buffer(), r.download(eagerPages.Buffer()))

	eager, eagerResults := r.newStep(d, d.sequences, eagerPages, plan)
	recorded, graphResults := r.newStep(d, d.sequences, graphPages, plan)
	graphs := map[kernels.Shape]kernels.Graph{}
	for i, f := range forests[1:] {
		key := plan.Load(f)
		if graphs[key] == nil {
			graphs[key] = r.capture(recorded)
		}
		graphs[key].Launch()
		eager()
		requireSameBits(fmt.Sprint("the graph at step ", i), graphResults(), eagerResults())
	}
	if len(graphs) == len(forests)-1 {
		fail("each of %d decode steps had its own Shape, so no graph was used twice", len(graphs))
	}
}
