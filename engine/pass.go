package engine

import (
	"context"
	"fmt"
	"runtime/debug"
	"slices"
	"sort"

	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// pass is one Score or ForwardBackward call.
type pass struct {
	snapshot *lora.Snapshot
	data     []Datum
	loss     Loss           // nil for no backward
	grad     kernels.Tensor // that the backward adds into
}

// passBuffers is the workspace as one micro-batch uses it.
type passBuffers struct {
	activations *model.Activations
	head        *model.Head
	pages       kernels.Tensor // one layer's, used by each in turn
	tapeRows    kernels.Tensor

	// A row per target.
	rows, picks, logp, lse, dlogp, dgathered kernels.Tensor
}

// newPassBuffers lays out a micro-batch. It fills in the type and the rows of body.
func newPassBuffers(arena *kernels.Arena, config model.Config, memory *MemoryPlan, size capacity, body model.Pass) passBuffers {
	dtype := memory.Device.DType
	body.DType, body.Rows = dtype, size.rows
	chunk := model.Pass{DType: dtype, Rows: min(size.targets, memory.LogitRows), KeptLayers: body.KeptLayers}
	b := passBuffers{
		activations: model.NewActivations(arena, config, body),
		head:        model.NewHead(arena, config, chunk),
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
	forest := &kernels.Forest{Copies: batch.pool.takeCopies()}
	forest.Segments = batch.segments(adapterSlot(forest, p.snapshot))
	rows, picks := batch.numberTargets()

	e.load(forest)
	b, hidden, replayed := e.replay(p, batch)
	if replayed {
		result.Reused += batch.rows
	} else {
		body := model.Pass{Rank: forest.Rank()}
		if p.loss != nil {
			body.KeptLayers = e.layersThatFit(batch.size())
		}
		b = e.passBuffers(batch, body)
		hidden = e.model.Forward(e.plan, b.activations, b.pages)
	}
	e.device.Upload(b.rows.Buffer(), kernels.Bytes(rows))
	e.device.Upload(b.picks.Buffer(), kernels.Bytes(picks))
	e.scoreTargets(b, hidden)

	logp := make([]float32, len(picks))
	if err := e.device.Download(kernels.Bytes(logp), b.logp.Buffer()); err != nil {
		return err
	}
	result.Rows += batch.rows
	for _, m := range batch.members {
		result.Logprobs[m.index] = make([]float32, len(m.targets))
		for i, t := range m.targets {
			result.Logprobs[m.index][i] = logp[batch.targets[t]]
		}
	}
	if p.loss != nil {
		dlogp, err := applyLoss(result, p.loss, batch)
		if err != nil {
			return err
		}
		e.device.Upload(b.dlogp.Buffer(), kernels.Bytes(dlogp))
		e.device.GatherBackward(b.activations.HiddenGrad(), b.dgathered, b.rows, b.dlogp)
		e.model.Backward(p.grad, e.plan, b.activations, b.pages)
	}
	return nil
}

// passBuffers takes a micro-batch's buffers from the workspace, where the tape gives way to them.
func (e *Engine) passBuffers(batch *microBatch, body model.Pass) passBuffers {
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
	b = e.passBuffers(batch, model.Pass{Rank: e.tape.size.Rank, KeptLayers: 1, Replay: true})
	if !e.tape.alive() {
		return b, hidden, false
	}
	e.device.Upload(b.tapeRows.Buffer(), kernels.Bytes(rows))
	b.activations.UseTape(e.tape.view(), b.tapeRows)
	return b, e.model.Replay(b.activations), true
}

// scoreTargets computes the logits once, a chunk at a time. While a chunk is live it takes the
// logprobs and, for a backward pass, their gradients with respect to the hidden rows.
func (e *Engine) scoreTargets(b passBuffers, hidden kernels.Tensor) {
	for first := 0; first < b.rows.Rows; first += e.memory.LogitRows {
		count := min(e.memory.LogitRows, b.rows.Rows-first)
		picks, lse := b.picks.SliceRows(first, count), b.lse.SliceRows(first, count)
		logits := e.model.Logits(b.head, hidden, b.rows.SliceRows(first, count))
		e.device.Logprobs(b.logp.SliceRows(first, count), lse, logits, picks)
		if !b.dgathered.Absent() {
			e.model.LogprobsBackward(b.dgathered.SliceRows(first, count), b.head, lse, picks)
		}
	}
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
	for slot, adapter := range f.Adapters {
		if adapter == s.View() {
			return slot
		}
	}
	f.Adapters = append(f.Adapters, s.View())
	return len(f.Adapters) - 1
}
