package engine

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"lockstep/kernels"
	"lockstep/model"
)

const (
	// bucketStep is the distance between large decode batch sizes; small ones are powers of two.
	bucketStep = 32
	// maxGraphs bounds the device memory that recorded graphs take.
	maxGraphs = 64
)

// decodeRows returns the size to which a decode batch is padded, so that few graphs cover all sizes.
func (t tuning) decodeRows(samples int) int {
	switch {
	case !t.graphs:
		return samples
	case samples < bucketStep:
		return 1 << bits.Len(uint(samples-1))
	}
	return kernels.RoundUp(samples, bucketStep)
}

// samplerBuffers is the workspace as sampling uses it.
type samplerBuffers struct {
	activations kernels.Buffer // laid out anew for each batch's size
	head        *model.Head
	rows, draws kernels.Tensor // a row per sample
	drawn       kernels.Buffer // tokens, then logprobs, so that one download gets both
	pages       kernels.Tensor // every layer's; the last page is for padding rows
}

func newSamplerBuffers(arena *kernels.Arena, config model.Config, memory *MemoryPlan, pages int) samplerBuffers {
	dtype := memory.Device.DType
	samples := memory.decodeRows(memory.Sequences)
	var activations kernels.Arena
	model.NewActivations(&activations, config, model.Pass{DType: dtype, Rows: max(samples, memory.prefillRows), Rank: memory.Rank})
	return samplerBuffers{
		activations: arena.Take(activations.Used()),
		head:        model.NewHead(arena, config, model.Pass{DType: dtype, Rows: samples}),
		rows:        arena.Tensor(kernels.I32, samples, 1),
		draws:       arena.Tensor(kernels.I32, samples, kernels.DrawWidth),
		drawn:       arena.Take(samples * (kernels.I32.Size() + kernels.F32.Size())),
		pages:       arena.Tensor(dtype, pages+1, config.Layers*config.Heads.PageWidth()),
	}
}

// decoder runs the sampler's batches on the device.
type decoder struct {
	engine *Engine
	samplerBuffers
	graphs map[graphKey]kernels.Graph
}

type graphKey struct {
	shape      kernels.Shape
	rows, rank int
}

func newDecoder(e *Engine) *decoder {
	return &decoder{
		engine:         e,
		samplerBuffers: newSamplerBuffers(kernels.NewArena(e.workspace), e.config, &e.memory, e.memory.Pages),
		graphs:         map[graphKey]kernels.Graph{},
	}
}

// prefill stores the keys and values of f's rows.
func (d *decoder) prefill(f *kernels.Forest) {
	d.engine.load(f)
	d.forward(f)
}

func (d *decoder) forward(f *kernels.Forest) kernels.Tensor {
	e := d.engine
	pass := model.Pass{DType: e.memory.Device.DType, Rows: f.Rows(), Rank: f.Rank()}
	return e.model.Forward(e.plan, model.NewActivations(kernels.NewArena(d.activations), e.config, pass), d.pages)
}

// decode runs each branch's last token and draws the next one for each of its samples, in order.
func (d *decoder) decode(branches []*branch, copies []kernels.PageCopy) ([]draw, error) {
	forest, rowOf := decodeForest(branches, copies)
	var rows []int32
	var draws []kernels.Draw
	for i, b := range branches {
		g := b.group
		for _, sample := range b.samples {
			rows = append(rows, rowOf[i])
			draws = append(draws, kernels.Draw{
				Temperature: g.Temperature,
				TopP:        g.TopP,
				TopK:        int32(g.TopK),
				Uniform:     uniform(g.Seed, sample, len(b.tokens)),
			})
		}
	}
	samples := len(draws)
	if d.engine.memory.graphs {
		rows, draws = d.pad(forest, rows, draws)
	}

	device := d.engine.device
	device.Upload(d.rows.Buffer(), kernels.Bytes(rows))
	device.Upload(d.draws.Buffer(), kernels.Bytes(draws))
	if err := d.launch(forest, len(draws)); err != nil {
		return nil, err
	}
	words := make([]int32, 2*len(draws))
	if err := device.Download(kernels.Bytes(words), d.drawn); err != nil {
		return nil, err
	}
	drawn := make([]draw, samples)
	for i := range drawn {
		drawn[i] = draw{token: words[i], logprob: math.Float32frombits(uint32(words[len(draws)+i]))}
	}
	return drawn, nil
}

// decodeForest returns a one-token segment per branch, sorted by adapter, and each branch's row.
func decodeForest(branches []*branch, copies []kernels.PageCopy) (*kernels.Forest, []int32) {
	forest := &kernels.Forest{Copies: copies}
	segments := make([]kernels.Segment, len(branches))
	order := make([]int, len(branches))
	for i, b := range branches {
		segments[i], order[i] = b.nextSegment(forest, 1), i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(segments[a].Adapter, segments[b].Adapter) })
	rowOf := make([]int32, len(branches))
	for row, i := range order {
		forest.Segments = append(forest.Segments, segments[i])
		rowOf[i] = int32(row)
	}
	return forest, rowOf
}

// pad fills the forest and the draws up to their bucket. Padding rows all write the same values to
// the spare page.
func (d *decoder) pad(f *kernels.Forest, rows []int32, draws []kernels.Draw) ([]int32, []kernels.Draw) {
	size := d.engine.memory.decodeRows(len(draws))
	padding := kernels.Segment{Parent: kernels.None, Adapter: kernels.None, Tokens: []int32{0}, Pages: []int32{int32(d.pages.Rows - 1)}}
	for len(f.Segments) < size {
		f.Segments = append(f.Segments, padding)
	}
	for len(draws) < size {
		rows = append(rows, 0)
		draws = append(draws, kernels.Draw{TopP: 1})
	}
	return rows, draws
}

// launch enqueues everything from the embedding to the drawn tokens.
func (d *decoder) launch(f *kernels.Forest, samples int) error {
	e := d.engine
	key := graphKey{shape: e.load(f), rows: samples, rank: f.Rank()}
	step := func() {
		out := kernels.View(d.drawn, kernels.I32, 2*samples, 1)
		tokens, logp := out.SliceRows(0, samples), out.SliceRows(samples, samples)
		logp.DType = kernels.F32
		logits := e.model.Logits(d.head, d.forward(f), d.rows.SliceRows(0, samples))
		e.device.Sample(tokens, logp, logits, d.draws.SliceRows(0, samples))
	}
	if !e.memory.graphs {
		step()
		return nil
	}
	if d.graphs[key] == nil {
		if len(d.graphs) == maxGraphs {
			d.freeGraphs()
		}
		graph, err := e.device.Capture(step)
		if err != nil {
			return err
		}
		d.graphs[key] = graph
	}
	d.graphs[key].Launch()
	return nil
}

func (d *decoder) freeGraphs() {
	for _, graph := range d.graphs {
		graph.Free()
	}
	clear(d.graphs)
}
