package lora

import (
	"fmt"
	"math"
	"slices"

	"lockstep/internal/safetensors"
	"lockstep/kernels"
)

// factor says where a tensor of a file has the value for an expert, a rank and a column, which is an input or an output.
type factor struct {
	name                                   string
	shape                                  []int
	columns                                int
	expertStride, rankStride, columnStride int
	interleaved                            bool // the two halves of the columns alternate
}

// rankRows is laid out as PEFT's lora_A: a row for each rank, expert after expert.
func rankRows(name string, experts, rank, columns int) factor {
	return factor{
		name: name, shape: []int{experts * rank, columns}, columns: columns,
		expertStride: rank * columns, rankStride: columns, columnStride: 1,
	}
}

// rankColumns is laid out as PEFT's lora_B: a column for each expert, rank after rank.
func rankColumns(name string, experts, rank, columns int) factor {
	return factor{
		name: name, shape: []int{columns, rank * experts}, columns: columns,
		expertStride: 1, rankStride: experts, columnStride: rank * experts,
	}
}

func (f factor) size() int {
	size := 1
	for _, length := range f.shape {
		size *= length
	}
	return size
}

// position returns where a column lies, from the start of its expert and rank.
func (f factor) position(column int) int {
	if half := f.columns / 2; f.interleaved {
		column = column%half*2 + column/half
	}
	return column * f.columnStride
}

// pair is an A and a B in a file, and the part of a projection's blocks that they fill.
type pair struct {
	projection           string
	a, b                 factor
	firstExpert, experts int
	firstRank, rank      int
	firstOutput          int
	scale                float64 // of their product, by the file's settings
}

// run is neighbouring columns of one expert and rank: their values in an adapter, and their places in a tensor.
type run func(values, stored []float32, positions []int)

func load(values, stored []float32, positions []int) {
	for i, position := range positions {
		values[i] = stored[position]
	}
}

func store(values, stored []float32, positions []int) {
	for i, position := range positions {
		stored[position] = values[i]
	}
}

// cacheLineValues is the length of a run whose places lie far apart. A longer one would evict what the next needs.
const cacheLineValues = 16

// walk moves all values of f, which is p.a or p.b, between w and the tensor's elements.
func (w *Weights) walk(p pair, f factor, stored []float32, move run) {
	rows, width := w.rowsOf(p, f)
	positions := make([]int, f.columns)
	for column := range positions {
		positions[column] = f.position(column)
	}
	length := f.columns
	if f.columnStride > 1 {
		length = cacheLineValues
	}
	for first := 0; first < f.columns; first += length {
		places := positions[first:min(first+length, f.columns)]
		for rank := range p.rank {
			for expert, values := range rows {
				move(values[rank*width+first:], stored[expert*f.expertStride+rank*f.rankStride:], places)
			}
		}
	}
}

// rowsOf returns where f starts in the block of each of p's experts, and the length of a row there.
func (w *Weights) rowsOf(p pair, f factor) (rows [][]float32, width int) {
	placed := w.Layout.byName[p.projection]
	for expert := range p.experts {
		values, b := w.factors(placed, p.firstExpert+expert)
		width = placed.In
		if f.name == p.b.name {
			values, width = b[p.firstOutput:], placed.width()
		}
		rows = append(rows, values[p.firstRank*width:])
	}
	return rows, width
}

// scratch holds one tensor after another. Garbage instead would grow to the adapter's size before it is collected.
type scratch []float32

func (s *scratch) sized(size int) []float32 {
	*s = slices.Grow((*s)[:0], size)[:size]
	return *s
}

// decode reads f from the tensor with its name and a suffix, times a power of two.
func (w *Weights) decode(file *safetensors.Set, p pair, f factor, suffix string, gain float32, buffer *scratch) error {
	t, _ := file.Tensor(f.name + suffix)
	stored := buffer.sized(f.size())
	if err := t.Decode(stored); err != nil {
		return err
	}
	for i, value := range stored {
		if stored[i] *= gain; !isFinite(stored[i]) {
			return fmt.Errorf("tensor %q holds %v: use a checkpoint from before its training diverged", f.name+suffix, value)
		}
	}
	w.walk(p, f, stored, load)
	return nil
}

func isFinite(value float32) bool { return value >= -math.MaxFloat32 && value <= math.MaxFloat32 }

// peftTensors returns w as PEFT stores it.
func (w *Weights) peftTensors(buffer *scratch) map[string]safetensors.Entry {
	entries := map[string]safetensors.Entry{}
	for _, p := range w.Layout.pairs() {
		for _, f := range []factor{p.a, p.b} {
			entries[f.name] = safetensors.Entry{DType: safetensors.F32, Shape: f.shape, Data: func() []byte {
				stored := buffer.sized(f.size())
				w.walk(p, f, stored, store)
				return kernels.Bytes(stored)
			}}
		}
	}
	return entries
}
