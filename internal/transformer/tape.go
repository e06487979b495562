package transformer

import (
	"lockstep/kernels"
	"lockstep/model"
)

// Tape holds activations from many forward passes, a row per token, so that a backward pass over
// those tokens needs no forward of its own. It has the essentials of every layer, and the details of
// the last Pass.KeptLayers.
type Tape struct {
	essentials []kernels.Tensor
	details    []kernels.Tensor // absent for a layer that is not kept
}

// NewTape takes a tape of p.Rows rows from the arena. The details come first, so a tape that ends at
// the same address and keeps fewer layers finds its contents in place.
func NewTape(arena *kernels.Arena, c model.Config, p Pass) *Tape {
	t := &Tape{essentials: make([]kernels.Tensor, c.Layers+1), details: make([]kernels.Tensor, c.Layers+1)}
	for layer := c.Layers - p.KeptLayers; layer < c.Layers; layer++ {
		t.details[layer], _ = p.joined(arena, p.detailWidths(c))
	}
	for layer := range t.essentials {
		t.essentials[layer], _ = p.joined(arena, p.essentialWidths(c))
	}
	return t
}

// UseTape makes Forward record on t, and Replay and Backward read from it. rows is I32 and gives each
// row's place on the tape; Forward skips those that have kernels.None.
func (a *Activations) UseTape(t *Tape, rows kernels.Tensor) { a.tape, a.tapeRows = t, rows }

// Replay stands in for Forward when all rows are on the tape, and returns the same bits.
func (m *Model) Replay(a *Activations) kernels.Tensor {
	last := len(m.blocks)
	m.fetch(last, a)
	m.normalise(last, a)
	return a.normed
}

func (m *Model) record(layer int, a *Activations) {
	if a.tape == nil {
		return
	}
	m.device.Scatter(a.tape.essentials[layer], a.layers[layer].essentialRows, a.tapeRows)
	if !a.tape.details[layer].Absent() {
		m.device.Scatter(a.tape.details[layer], a.layers[layer].detailRows, a.tapeRows)
	}
}

// fetch copies what the tape has of a layer, and reports whether that includes the details.
func (m *Model) fetch(layer int, a *Activations) bool {
	m.device.Gather(a.layers[layer].essentialRows, a.tape.essentials[layer], a.tapeRows)
	if a.tape.details[layer].Absent() {
		return false
	}
	m.device.Gather(a.layers[layer].detailRows, a.tape.details[layer], a.tapeRows)
	return true
}
