package engine

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

const (
	// bucketStep is the distance between large decode batch sizes; small ones are powers of two.
	bucketStep = 32
	// maxGraphs bounds the device memory that recorded graphs take.
	maxGraphs = 64
	// sparePage is where padding rows store their keys and values.
	sparePage = 0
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
	head        *transformer.Head
	rows, draws kernels.Tensor // a row per sample
	tapeRows    kernels.Tensor // a row per token
	drawn       kernels.Buffer // tokens, then logprobs, so that one download gets both
	pages       kernels.Tensor // every layer's; last, because the tape may use what they do not
}

func newSamplerBuffers(arena *kernels.Arena, config model.Config, memory *MemoryPlan, pages int) samplerBuffers {
	dtype := memory.Device.DType
	samples := memory.decodeRows(memory.Sequences)
	rows := max(samples, memory.prefillRows)
	var activations kernels.Arena
	transformer.NewActivations(&activations, config, transformer.Pass{DType: dtype, Rows: rows, Rank: memory.Rank})
	return samplerBuffers{
		activations: arena.Take(activations.Used()),
		head:        transformer.NewHead(arena, config, transformer.Pass{DType: dtype, Rows: samples, Rank: memory.headRank()}),
		rows:        arena.Tensor(kernels.I32, samples, 1),
		draws:       arena.Tensor(kernels.I32, samples, kernels.DrawWidth),
		tapeRows:    arena.Tensor(kernels.I32, rows, 1),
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
	tape       transformer.Pass // its size, if the graph records
	head       transformer.HeadAdapters
}

func newDecoder(e *Engine) *decoder {
	d := &decoder{
		engine:         e,
		samplerBuffers: newSamplerBuffers(kernels.NewArena(e.workspace), e.config, &e.memory, e.memory.Pages),
		graphs:         map[graphKey]kernels.Graph{},
	}
	if e.memory.StepTokens > 0 {
		// The tape copies whole rows, even the parts that an adapter with few targets never writes.
		e.device.Zero(kernels.View(d.activations, kernels.F32, 1, d.activations.Size/kernels.F32.Size()))
	}
	return d
}

// prefill stores the keys and values of f's rows.
func (d *decoder) prefill(f *kernels.Forest, tapeRows []int32, pool *pagePool) {
	d.forward(d.load(f, tapeRows, pool))
}

// load readies the device for f, with the pool's pending copies, and returns what decides its launches.
func (d *decoder) load(f *kernels.Forest, tapeRows []int32, pool *pagePool) graphKey {
	e := d.engine
	f.Copies = pool.takeCopies()
	key := graphKey{shape: e.load(f), rows: len(tapeRows), rank: f.Rank()}
	inUse := d.pages.SliceRows(0, pool.used).Buffer()
	e.tape.giveWay(int(inUse.Addr-e.workspace.Addr) + inUse.Size)
	if slices.Max(tapeRows) != kernels.None && e.tape.accepts(key.rank) {
		key.tape = e.tape.size
		e.device.Upload(d.tapeRows.Buffer(), kernels.Bytes(tapeRows))
	}
	return key
}

func (d *decoder) forward(key graphKey) kernels.Tensor {
	e := d.engine
	pass := transformer.Pass{DType: e.memory.Device.DType, Rows: key.rows, Rank: key.rank}
	activations := transformer.NewActivations(kernels.NewArena(d.activations), e.config, pass)
	if key.tape.Rows > 0 {
		activations.UseTape(e.tape.view(), d.tapeRows.SliceRows(0, key.rows))
	}
	return e.model.Forward(e.plan, activations, d.pages)
}

// decode runs each branch's last token and draws the next one for each of its samples, in order.
func (d *decoder) decode(branches []*branch, pool *pagePool) ([]draw, error) {
	forest, rowOf := decodeForest(branches)
	var rows []int32
	var draws []kernels.Draw
	var snapshots []*lora.Snapshot
	for i, b := range branches {
		g := b.group
		for _, sample := range b.samples {
			rows = append(rows, rowOf[i])
			snapshots = append(snapshots, g.snapshot)
			draws = append(draws, kernels.Draw{
				Temperature: g.Temperature,
				TopP:        g.TopP,
				TopK:        int32(g.TopK),
				Uniform:     uniform(g.Seed, g.FirstSample+sample, len(b.tokens)),
			})
		}
	}
	samples := len(draws)
	if d.engine.memory.graphs {
		rows, draws = d.pad(forest, rows, draws)
		snapshots = append(snapshots, make([]*lora.Snapshot, len(draws)-samples)...)
	}

	tapeRows := slices.Repeat([]int32{kernels.None}, len(forest.Segments))
	for i, b := range branches {
		tapeRows[rowOf[i]] = b.record(b.tokens[b.cached])
	}

	device := d.engine.device
	device.Upload(d.rows.Buffer(), kernels.Bytes(rows))
	device.Upload(d.draws.Buffer(), kernels.Bytes(draws))
	key := d.load(forest, tapeRows, pool)
	key.head = transformer.LoadHeadAdapters(d.engine.headPlan, snapshots)
	if err := d.launch(key, len(draws)); err != nil {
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
func decodeForest(branches []*branch) (*kernels.Forest, []int32) {
	forest := &kernels.Forest{}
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
	padding := kernels.Segment{Parent: kernels.None, Adapter: kernels.None, Tokens: []int32{0}, Pages: []int32{sparePage}}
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
func (d *decoder) launch(key graphKey, samples int) error {
	e := d.engine
	step := func() {
		out := kernels.View(d.drawn, kernels.I32, 2*samples, 1)
		tokens, logp := out.SliceRows(0, samples), out.SliceRows(samples, samples)
		logp.DType = kernels.F32
		logits := e.model.Logits(d.head, d.forward(key), d.rows.SliceRows(0, samples), key.head)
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
