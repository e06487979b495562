package engine

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sort"

	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// pass is one Score, Top or ForwardBackward call.
type pass struct {
	snapshot *lora.Snapshot
	data     []Datum
	loss     Loss           // nil for no backward
	grad     kernels.Tensor // that the backward adds into

	top          int             // for Top: the alternatives to each target of the only datum
	alternatives [][]Alternative // which go here
}

// passBuffers is the workspace as one micro-batch uses it.
type passBuffers struct {
	activations *transformer.Activations
	head        *transformer.Head
	pages       kernels.Tensor // one layer's, used by each in turn
	tapeRows    kernels.Tensor

	// A row per target.
	rows, picks, logp, lse, dlogp, dgathered kernels.Tensor
}

// newPassBuffers lays out a micro-batch. It fills in the type and the rows of body.
func newPassBuffers(arena *kernels.Arena, config model.Config, memory *MemoryPlan, size capacity, body transformer.Pass) passBuffers {
	dtype := memory.Device.DType
	body.DType, body.Rows = dtype, size.rows
	chunk := transformer.Pass{DType: dtype, Rows: min(size.targets, memory.LogitRows), Rank: memory.headRank(), KeptLayers: body.KeptLayers}
	b := passBuffers{
		activations: transformer.NewActivations(arena, config, body),
		head:        transformer.NewHead(arena, config, chunk),
		pages:       arena.Tensor(dtype, size.pages, config.Heads.PageWidth()),
		rows:        arena.Tensor(kernels.I32, size.targets, 1),
		picks:       arena.Tensor(kernels.I32, size.targets, kernels.PickWidth),
		logp:        arena.Tensor(kernels.F32, size.targets, 1),
		lse:         arena.Tensor(kernels.F32, size.targets, 1),
	}
	if body.KeptLayers > 0 {
		b.tapeRows = arena.Tensor(kernels.I32, size.rows, 1)
		b.dlogp = arena.Tensor(kernels.F32, size.targets, 1)
		b.dgathered = arena.Tensor(dtype, size.targets, config.Hidden)
	}
	return b
}

func (e *Engine) runPass(ctx context.Context, p pass) (Result, error) {
	for e.sampler.busy() {
		if err := e.interrupted(ctx); err != nil {
			return Result{}, err
		}
		e.sampler.step()
	}
	e.sampler.yieldPages()
	result := Result{Logprobs: make([][]float32, len(p.data))}
	for batch := range pack(p.data, e.memory.BatchRows, e.memory.MaxRows) {
		if err := e.interrupted(ctx); err != nil {
			return Result{}, err
		}
		if err := e.runMicroBatch(&result, p, batch); err != nil {
			return Result{}, err
		}
	}
	return result, e.device.Sync()
}

func (e *Engine) runMicroBatch(result *Result, p pass, batch *microBatch) error {
	batch.top = p.top
	h := e.forward(result, p, batch)
	rows, picks := batch.numberTargets()
	if p.top > 0 {
		return h.findTop(batch, logitRows(rows, picks))
	}
	var head scorer = onePass{h, rows, picks}
	if batch.crowded || p.snapshot.AdaptsHead() {
		head = twoPasses{h, logitRows(rows, picks)}
	}
	logp := make([]float32, len(picks))
	if err := head.logprobs(logp); err != nil {
		return err
	}
	for _, m := range batch.members {
		result.Logprobs[m.index] = make([]float32, len(m.targets))
		for i, t := range m.targets {
			result.Logprobs[m.index][i] = logp[batch.targets[t]]
		}
	}
	if p.loss == nil {
		return nil
	}
	dlogp, err := applyLoss(result, p.loss, batch)
	if err != nil {
		return err
	}
	head.backward(dlogp)
	e.model.Backward(p.grad, e.plan, h.activations, h.pages)
	return nil
}

// forward takes a micro-batch as far as the head.
func (e *Engine) forward(result *Result, p pass, batch *microBatch) *headPass {
	forest := &kernels.Forest{Copies: batch.pool.takeCopies()}
	forest.Segments = batch.segments(adapterSlot(forest, p.snapshot))
	e.load(forest)
	b, hidden, replayed := e.replay(p, batch)
	if replayed {
		result.Reused += batch.rows
	} else {
		body := transformer.Pass{Rank: forest.Rank()}
		if p.loss != nil {
			body.KeptLayers = e.layersThatFit(batch.size())
		}
		b = e.passBuffers(batch, body)
		hidden = e.model.Forward(e.plan, b.activations, b.pages)
	}
	result.Rows += batch.rows
	return &headPass{engine: e, pass: p, passBuffers: b, hidden: hidden}
}

// passBuffers takes a micro-batch's buffers from the workspace, where the tape gives way to them.
func (e *Engine) passBuffers(batch *microBatch, body transformer.Pass) passBuffers {
	arena := kernels.NewArena(e.workspace)
	b := newPassBuffers(arena, e.config, &e.memory, batch.size(), body)
	e.tape.giveWay(arena.Used())
	return b
}

// replay returns the hidden rows of a micro-batch that needs a backward and is all on the tape.
func (e *Engine) replay(p pass, batch *microBatch) (b passBuffers, hidden kernels.Tensor, ok bool) {
	if p.loss == nil || e.tape == nil || e.tape.snapshot != p.snapshot {
		return b, hidden, false
	}
	defer e.tape.markUsed()
	rows := e.tape.find(batch)
	if rows == nil || slices.ContainsFunc(batch.members, func(m member) bool { return p.data[m.index].Fresh }) {
		return b, hidden, false
	}
	b = e.passBuffers(batch, transformer.Pass{Rank: e.tape.size.Rank, KeptLayers: 1, Replay: true})
	if !e.tape.alive() {
		return b, hidden, false
	}
	e.device.Upload(b.tapeRows.Buffer(), kernels.Bytes(rows))
	b.activations.UseTape(e.tape.view(), b.tapeRows)
	return b, e.model.Replay(b.activations), true
}

// applyLoss adds the members' losses to result and returns the derivative for each target. Data that
// share a target add their derivatives.
func applyLoss(result *Result, loss Loss, batch *microBatch) (total []float32, err error) {
	// The loss runs on the engine's goroutine, where its author could not recover.
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the loss panicked: %v\n%s", value, debug.Stack())
		}
	}()
	total = make([]float32, len(batch.targets))
	for _, m := range batch.members {
		dlogp := make([]float32, len(m.targets))
		result.Loss += loss(m.index, dlogp, result.Logprobs[m.index])
		for i, t := range m.targets {
			total[batch.targets[t]] += dlogp[i]
		}
	}
	return total, nil
}

// layersThatFit returns how many layers of a micro-batch can keep their activations in the workspace.
func (e *Engine) layersThatFit(size capacity) int {
	return sort.Search(e.config.Layers, func(kept int) bool {
		return e.memory.passBytes(e.config, size, kept+1) > e.workspace.Size
	})
}

// load makes f the forest that the next passes run.
func (e *Engine) load(f *kernels.Forest) kernels.Shape {
	e.model.Prepare(f)
	return e.plan.Load(f)
}

// adapterSlot returns the index of s among f's adapters, adding it if it is new.
func adapterSlot(f *kernels.Forest, s *lora.Snapshot) int {
	if s == nil {
		return kernels.None
	}
	return f.Slot(s.View())
}
