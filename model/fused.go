package model

import (
	"bytes"
	"cmp"
	"fmt"
	"iter"

	"lockstep/internal/packing"
	"lockstep/internal/safetensors"
	"lockstep/internal/tensorname"
	"lockstep/kernels"
	"lockstep/lora"
)

// fusion says how one tensor holds the weights, or the biases, of a Projection's experts, one after another.
type fusion struct {
	lora.Projection
	biases     bool
	transposed bool // an expert has a row per input
}

func (f fusion) expertLen() int {
	if f.biases {
		return f.Out
	}
	return f.Out * f.In
}

// fusedPart is one of tensorname.PartsOfExpert within its expert's values: value (row, col) is at offset + row·rowStep + col·colStep.
type fusedPart struct {
	name                     string
	rows, cols               int
	offset, rowStep, colStep int
}

// parts yields each expert's number with each of its parts.
func (f fusion) parts() iter.Seq2[int, fusedPart] {
	return func(yield func(int, fusedPart) bool) {
		for expert := range f.Experts {
			for i, p := range tensorname.PartsOfExpert(f.Projection, expert) {
				if !yield(expert, f.place(p, i)) {
					return
				}
			}
		}
	}
}

func (f fusion) place(p lora.Projection, index int) fusedPart {
	first, step := index*p.Out, 1 // among the expert's outputs
	if f.Interleaved {
		first, step = index, 2
	}
	switch {
	case f.biases:
		return fusedPart{name: p.Name + ".bias", rows: 1, cols: p.Out, offset: first, colStep: step}
	case f.transposed:
		return fusedPart{name: p.Name + ".weight", rows: p.Out, cols: p.In, offset: first, rowStep: step, colStep: f.Out}
	}
	return fusedPart{name: p.Name + ".weight", rows: p.Out, cols: p.In, offset: first * p.In, rowStep: step * p.In, colStep: 1}
}

// eachValue calls visit for count values, whole rows, from index first on: with a value's place among them,
// and in the expert. It goes down strips of columns, so that a transposition stays in the cache.
func (p fusedPart) eachValue(first, count int, visit func(index, stored int)) {
	const strip = 16
	for left := 0; left < p.cols; left += strip {
		for row := range count / p.cols {
			start := p.offset + (first/p.cols+row)*p.rowStep
			for col := left; col < min(left+strip, p.cols); col++ {
				visit(row*p.cols+col, start+col*p.colStep)
			}
		}
	}
}

// expertBuffers hold an expert while one of its parts is picked out.
type expertBuffers struct {
	values []float32
	of     *safetensors.Tensor // the expert in values, which its next part needs too
	bytes  []byte
}

// splitExperts enters the parts of a fused tensor of floats.
func (k *Checkpoint) splitExperts(t safetensors.Tensor, f *fusion) {
	experts := make([]safetensors.Tensor, f.Experts)
	for expert, part := range f.parts() {
		values := &experts[expert]
		*values = t.Slice(expert*f.expertLen(), f.expertLen())
		m := storedMatrix{rows: part.rows, cols: part.cols, decoder: scatteredFloats{part, values, &k.expert}, whole: true}
		if part.colStep == 1 && part.rowStep == part.cols {
			m.decoder, m.whole = floats{values.Slice(part.offset, part.rows*part.cols)}, false
		}
		k.matrices[part.name] = m
	}
}

// scatteredFloats is a part that is transposed or interleaved.
type scatteredFloats struct {
	fusedPart
	expert  *safetensors.Tensor
	buffers *expertBuffers
}

func (s scatteredFloats) Decode(dst []float32, first int) error {
	b := s.buffers
	if b.of != s.expert {
		b.values, b.of = resize(b.values, s.expert.Len()), nil
		if err := (floats{*s.expert}).Decode(b.values, 0); err != nil {
			return err
		}
		b.of = s.expert
	}
	const bandRows = 64
	return inParallel(len(dst), bandRows*s.cols, func(start, count int) error {
		s.pick(dst[start:start+count], b.values[s.offset+(first+start)/s.cols*s.rowStep:])
		return nil
	})
}

// pick sets a band of whole rows from the values that start with its first. It goes column by column,
// which is the order of a transposed expert.
func (p fusedPart) pick(band, stored []float32) {
	for col := range p.cols {
		for to, from := col, col*p.colStep; to < len(band); to, from = to+p.cols, from+p.rowStep {
			band[to] = stored[from]
		}
	}
}

// What the names of an MXFP4 weight's codes and scales end in.
const (
	blocksSuffix = "_blocks"
	scalesSuffix = "_scales"
)

func (k *Checkpoint) claimMXFP4(want storedTensor) error {
	f, block := *want.fusion, kernels.MXFP4.Block()
	f.transposed = false // only floats are
	codes, errCodes := k.takeBytes(want.name+blocksSuffix, f.Experts, f.Out, f.In/block, block/2)
	scales, errScales := k.takeBytes(want.name+scalesSuffix, f.Experts, f.Out, f.In/block)
	if err := cmp.Or(errCodes, errScales); err != nil {
		return err
	}
	for expert, part := range f.parts() {
		part.offset += expert * f.expertLen()
		w := storedMXFP4{part, want.name, codes, scales, &k.expert}
		k.matrices[part.name] = storedMatrix{rows: part.rows, cols: part.cols, decoder: w, format: kernels.MXFP4, packed: w}
	}
	return nil
}

func (k *Checkpoint) takeBytes(name string, shape ...int) (safetensors.Tensor, error) {
	t, err := k.take(name, shape)
	if err == nil && t.DType != safetensors.U8 {
		err = fmt.Errorf("%s: tensor %q has type %v, where MXFP4 has %v: use the model's own release", t.Path, name, t.DType, safetensors.U8)
	}
	return t, err
}

// storedMXFP4 is a part of a packed tensor. Its offset counts from the first expert.
type storedMXFP4 struct {
	fusedPart
	tensorName    string
	codes, scales safetensors.Tensor
	buffers       *expertBuffers
}

func (w storedMXFP4) Read(codes, scales []byte, first int) error {
	if err := cmp.Or(w.readRows(codes, w.codes, 2, first), w.readRows(scales, w.scales, kernels.MXFP4.Block(), first)); err != nil {
		return err
	}
	const notANumber = 255
	if bytes.IndexByte(scales, notANumber) >= 0 {
		return fmt.Errorf("%s: tensor %q has a scale that is not a number: the file is damaged, so download it again",
			w.scales.Path, w.tensorName+scalesSuffix)
	}
	return nil
}

// readRows fills dst with the part's rows of t, in which a byte serves perByte weights.
func (w storedMXFP4) readRows(dst []byte, t safetensors.Tensor, perByte, first int) (err error) {
	width, step := w.cols/perByte, w.rowStep/perByte
	rows := len(dst) / width
	w.buffers.bytes, err = t.Slice(w.offset/perByte+first/w.cols*step, (rows-1)*step+width).Read(w.buffers.bytes)
	if err != nil {
		return err
	}
	for row := range rows {
		copy(dst[row*width:][:width], w.buffers.bytes[row*step:])
	}
	return nil
}

func (w storedMXFP4) Decode(dst []float32, first int) error {
	codes, scales := sizePacked(nil, nil, kernels.MXFP4, len(dst))
	if err := w.Read(codes, scales, first); err != nil {
		return err
	}
	packing.Decode(dst, kernels.MXFP4, codes, scales)
	return nil
}
