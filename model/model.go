package model

import (
	"encoding/binary"
	"fmt"

	"lockstep/kernels"
	"lockstep/lora"
)

// Model is a frozen base model on a device.
type Model struct {
	device kernels.Backend
	config Config
	buffer kernels.Buffer

	embedding kernels.Matrix
	blocks    []block
	finalNorm kernels.Tensor
	head      kernels.Linear
	angles    angleTable
}

// block holds the weights of one layer.
type block struct {
	attentionNorm, mlpNorm kernels.Tensor
	rope                   kernels.Rope
	qkv, out, gateUp, down kernels.Linear
}

// Bytes returns the device memory that Load takes.
func Bytes(device kernels.Backend, config Config, context int) int {
	counter := loader{device: device, arena: &kernels.Arena{}}
	counter.model(config, context)
	return counter.arena.Used()
}

// Load copies the weights to the device, for sequences of up to context positions.
func Load(device kernels.Backend, config Config, weights Source, context int) (*Model, error) {
	buffer, err := device.Alloc(Bytes(device, config, context))
	if err != nil {
		return nil, fmt.Errorf("allocating the model's weights: %w", err)
	}
	l := loader{device: device, arena: kernels.NewArena(buffer), source: weights}
	m := l.model(config, context)
	m.buffer = buffer
	if l.err != nil {
		m.Free()
		return nil, l.err
	}
	return m, nil
}

// Free releases the model's memory.
func (m *Model) Free() { m.device.Free(m.buffer) }

// loader lays the weights out in an arena and, if it has a source, fills them. Its first error sticks.
type loader struct {
	device kernels.Backend
	arena  *kernels.Arena
	source Source
	err    error
}

func (l *loader) model(c Config, context int) *Model {
	m := &Model{device: l.device, config: c}
	m.angles = angleTable{table: l.arena.Tensor(kernels.F32, context, c.Heads.Dim), frequencies: c.RopeFrequencies}
	m.embedding = l.matrix(lora.Site{{Name: "model.embed_tokens", In: c.Hidden, Out: c.Vocab}})
	sites := c.Sites()
	for layer := range c.Layers {
		m.blocks = append(m.blocks, l.block(c, layer, sites, m.angles.table))
	}
	m.finalNorm = l.norm("model.norm", c.Hidden)
	m.head.Weight = m.embedding
	if !c.Tied {
		m.head.Weight = l.matrix(lora.Site{{Name: "lm_head", In: c.Hidden, Out: c.Vocab}})
	}
	return m
}

func (l *loader) block(c Config, layer int, sites []lora.Site, angles kernels.Tensor) block {
	prefix := fmt.Sprintf("model.layers.%d.", layer)
	first := layer * len(sites) / c.Layers
	b := block{
		attentionNorm: l.norm(prefix+"input_layernorm", c.Hidden),
		mlpNorm:       l.norm(prefix+"post_attention_layernorm", c.Hidden),
		rope:          kernels.Rope{Table: angles, Eps: c.Eps},
		qkv:           l.linear(sites, first, c.QKVBias),
		out:           l.linear(sites, first+1, c.OutBias),
		gateUp:        l.linear(sites, first+2, c.MLPBias),
		down:          l.linear(sites, first+3, c.MLPBias),
	}
	if c.QKNorm {
		b.rope.QueryNorm = l.norm(prefix+"self_attn.q_norm", c.Heads.Dim)
		b.rope.KeyNorm = l.norm(prefix+"self_attn.k_norm", c.Heads.Dim)
	}
	return b
}

func (l *loader) linear(sites []lora.Site, index int, hasBias bool) kernels.Linear {
	linear := kernels.Linear{Weight: l.matrix(sites[index]), Site: kernels.Site{Index: index}}
	if hasBias {
		linear.Bias = l.arena.Tensor(kernels.F32, 1, linear.Weight.Rows)
	}
	first := 0
	for i, part := range sites[index] {
		linear.Site.Widths[i] = part.Out
		if hasBias {
			l.fillVector(linear.Bias.SliceCols(first, part.Out), part.Name+".bias")
		}
		first += part.Out
	}
	return linear
}

// matrix stacks the weights of the parts.
func (l *loader) matrix(parts lora.Site) kernels.Matrix {
	w := kernels.Matrix{Cols: parts[0].In}
	for _, part := range parts {
		w.Rows += part.Out
	}
	w.Buf = l.arena.Take(l.device.MatrixBytes(w.Rows, w.Cols))
	first := 0
	for _, part := range parts {
		l.read(part.Name+".weight", part.Out, part.In, func(row int, values []byte) {
			l.device.UploadMatrix(w, first+row, values)
		})
		first += part.Out
	}
	return w
}

func (l *loader) norm(name string, width int) kernels.Tensor {
	weight := l.arena.Tensor(kernels.F32, 1, width)
	l.fillVector(weight, name+".weight")
	return weight
}

func (l *loader) fillVector(dst kernels.Tensor, name string) {
	l.read(name, 1, dst.Cols, func(_ int, values []byte) {
		wide := make([]float32, dst.Cols)
		for i := range wide {
			wide[i] = kernels.FromBF16(binary.LittleEndian.Uint16(values[2*i:]))
		}
		l.device.Upload(dst.Buffer(), kernels.Bytes(wide))
	})
}

func (l *loader) read(name string, rows, cols int, use func(firstRow int, values []byte)) {
	if l.source != nil && l.err == nil {
		l.err = l.source.Read(name, rows, cols, use)
	}
}
