package model

import (
	"cmp"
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
	// adaptedHead is the same memory, with the rows of zeros that give a Site its aligned width.
	adaptedHead kernels.Linear
	angles      angleTable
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
	m.angles = angleTable{table: l.arena.Tensor(kernels.F32, context, c.Heads.Dim), frequencies: c.RopeFrequencies, scale: cmp.Or(c.RopeScale, 1)}
	table := l.table(c, embeddingTensor)
	m.embedding = table.FirstRows(c.Vocab)
	sites := c.Sites()
	for layer := range c.Layers {
		m.blocks = append(m.blocks, l.block(c, layer, sites, m.angles.table))
	}
	m.finalNorm = l.norm(finalNormTensor, c.Hidden)
	if !c.Tied {
		table = l.table(c, headTensor)
	}
	m.head.Weight = table.FirstRows(c.Vocab)
	m.adaptedHead = kernels.Linear{Weight: table, Site: kernels.Site{Index: len(sites) - 1, Widths: [kernels.MaxParts]int{table.Rows}}}
	return m
}

func (l *loader) block(c Config, layer int, sites []lora.Site, angles kernels.Tensor) block {
	first := layer * sitesPerLayer
	b := block{
		attentionNorm: l.norm(nameInLayer(layer, "input_layernorm.weight"), c.Hidden),
		mlpNorm:       l.norm(nameInLayer(layer, "post_attention_layernorm.weight"), c.Hidden),
		rope:          kernels.Rope{Table: angles, Eps: c.Eps},
		qkv:           l.linear(sites, first, c.QKVBias),
		out:           l.linear(sites, first+1, c.OutBias),
		gateUp:        l.linear(sites, first+2, c.MLPBias),
		down:          l.linear(sites, first+3, c.MLPBias),
	}
	if c.QKNorm {
		b.rope.QueryNorm = l.norm(nameInLayer(layer, "self_attn.q_norm.weight"), c.Heads.Dim)
		b.rope.KeyNorm = l.norm(nameInLayer(layer, "self_attn.k_norm.weight"), c.Heads.Dim)
	}
	return b
}

// linear stacks the parts of a site into one matmul.
func (l *loader) linear(sites []lora.Site, index int, hasBias bool) kernels.Linear {
	linear := kernels.Linear{Site: kernels.Site{Index: index}}
	outputs := 0
	for i, part := range sites[index] {
		linear.Site.Widths[i] = part.Out
		outputs += part.Out
	}
	linear.Weight = l.matrix(outputs, sites[index][0].In)
	if hasBias {
		linear.Bias = l.arena.Tensor(kernels.F32, 1, outputs)
	}
	first := 0
	for _, part := range sites[index] {
		l.fillRows(linear.Weight, first, part.Out, part.Name+".weight")
		if hasBias {
			l.fillVector(linear.Bias.SliceCols(first, part.Out), part.Name+".bias")
		}
		first += part.Out
	}
	return linear
}

// table loads a matrix with a row per token of the vocabulary, and then zeros.
func (l *loader) table(c Config, name string) kernels.Matrix {
	w := l.matrix(c.paddedVocab(), c.Hidden)
	l.fillRows(w, 0, c.Vocab, name)
	if l.source != nil && w.Rows > c.Vocab {
		l.device.UploadMatrix(w, c.Vocab, kernels.Bytes(make([]uint16, (w.Rows-c.Vocab)*c.Hidden)))
	}
	return w
}

func (l *loader) matrix(rows, cols int) kernels.Matrix {
	return kernels.Matrix{Buf: l.arena.Take(l.device.MatrixBytes(kernels.Plain, rows, cols)), Rows: rows, Cols: cols}
}

func (l *loader) fillRows(dst kernels.Matrix, first, count int, name string) {
	l.read(name, count, dst.Cols, func(row int, values []byte) { l.device.UploadMatrix(dst, first+row, values) })
}

func (l *loader) norm(name string, width int) kernels.Tensor {
	weight := l.arena.Tensor(kernels.F32, 1, width)
	l.fillVector(weight, name)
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
