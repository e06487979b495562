package model

import "lockstep/kernels"

// Activations holds the buffers of a pass over a fixed number of rows. It decides what the backward
// pass finds kept and what it recomputes; the results are the same bits either way.
type Activations struct {
	// inputs[i] is the residual stream entering layer i, and the last is the one leaving the model.
	inputs []kernels.Tensor
	// layers[i] is shared by all layers up to firstKept, and their own for later ones.
	layers    []layerActivations
	firstKept int

	// Cheap to make again, so never kept.
	normed, rotated, gated, delta kernels.Tensor

	gradients
}

// layerActivations is what a layer's backward needs beside its input.
type layerActivations struct {
	qkv, attended, lse, middle, gateUp kernels.Tensor
	uQKV, uOut, uGateUp, uDown         kernels.Tensor // x·Aᵀ of each matmul
}

// gradients holds the backward pass's buffers.
type gradients struct {
	dstream, dnormed, dgated, dattended, dqkv, du kernels.Tensor
}

// Pass describes the buffers that NewActivations lays out.
type Pass struct {
	DType kernels.DType
	Rows  int
	Rank  int // the forest's
	// KeptLayers is the number of layers whose backward needs no second forward. It is 0 for a pass
	// without a backward, and otherwise at least 1.
	KeptLayers int
}

// NewActivations takes a pass's buffers from the arena.
func NewActivations(arena *kernels.Arena, c Config, p Pass) *Activations {
	rows := func(width int) kernels.Tensor { return arena.Tensor(p.DType, p.Rows, width) }
	a := &Activations{
		normed:    rows(c.Hidden),
		rotated:   rows(c.Heads.QKVWidth()),
		gated:     rows(c.FFN),
		delta:     rows(c.Hidden),
		inputs:    []kernels.Tensor{rows(c.Hidden)},
		firstKept: c.Layers - p.KeptLayers,
	}
	layer := newLayerActivations(arena, c, p)
	for i := range c.Layers {
		if i > a.firstKept {
			layer = newLayerActivations(arena, c, p)
		}
		a.layers = append(a.layers, layer)
		output := a.inputs[0]
		if p.KeptLayers > 0 {
			output = rows(c.Hidden)
		}
		a.inputs = append(a.inputs, output)
	}
	if p.KeptLayers > 0 {
		a.gradients = gradients{
			dstream:   rows(c.Hidden),
			dnormed:   rows(c.Hidden),
			dgated:    rows(c.FFN),
			dattended: rows(c.Heads.QueryWidth()),
			dqkv:      rows(c.Heads.QKVWidth()),
			du:        rows(kernels.MaxParts * p.Rank),
		}
	}
	return a
}

func newLayerActivations(arena *kernels.Arena, c Config, p Pass) layerActivations {
	rows := func(width int) kernels.Tensor { return arena.Tensor(p.DType, p.Rows, width) }
	layer := layerActivations{
		qkv:      rows(c.Heads.QKVWidth()),
		attended: rows(c.Heads.QueryWidth()),
		middle:   rows(c.Hidden),
		gateUp:   rows(2 * c.FFN),
		uQKV:     rows(3 * p.Rank),
		uOut:     rows(p.Rank),
		uGateUp:  rows(2 * p.Rank),
		uDown:    rows(p.Rank),
	}
	if p.KeptLayers > 0 {
		layer.lse = arena.Tensor(kernels.F32, p.Rows, c.Heads.Query)
	}
	return layer
}

// HiddenGrad returns the tensor in which Backward expects the gradient of Forward's result.
func (a *Activations) HiddenGrad() kernels.Tensor { return a.dnormed }
