package transformer

import (
	"fmt"

	"lockstep/kernels"
	"lockstep/model"
)

// Model is a frozen base model on a device.
type Model struct {
	device kernels.Backend
	config model.Config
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
	focus                  kernels.Focus
	qkv, out               kernels.Linear
	mlp                    mlp
}

// Bytes returns the device memory that Load takes.
func Bytes(device kernels.Backend, config model.Config, context int) int {
	counter := loader{device: device, config: config, arena: &kernels.Arena{}}
	counter.layOut(context)
	return counter.arena.Used()
}

// Load copies the weights to the device, for sequences of up to context positions.
func Load(device kernels.Backend, config model.Config, weights model.Source, context int) (*Model, error) {
	buffer, err := device.Alloc(Bytes(device, config, context))
	if err != nil {
		return nil, fmt.Errorf("allocating the model's weights: %w", err)
	}
	l := loader{device: device, config: config, arena: kernels.NewArena(buffer), source: weights}
	m := l.layOut(context)
	m.buffer = buffer
	if l.err != nil {
		m.Free()
		return nil, l.err
	}
	return m, nil
}

// Free releases the model's memory.
func (m *Model) Free() { m.device.Free(m.buffer) }

// Widest returns the widest input or output of a layer's matmuls, for kernels.Limits.Width.
func Widest(c model.Config) int {
	return max(c.Hidden, c.Heads.QKVWidth(), 2*c.FFN, 2*c.ExpertFFN)
}
