package kerneltest

import (
	"bytes"
	"encoding/binary"
	"math"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

const (
	// poison in every byte is NaN in both float types.
	poison     = 0xff
	guardBytes = 1024
)

// absent stands for an optional operand that is left out.
var absent kernels.Tensor

// layout says how a tensor sits in its buffer.
type layout int

const (
	dense   layout = iota
	strided        // with a random offset and gap, as small as the contract allows
)

// access says whether ops may write a tensor.
type access int

const (
	readOnly access = iota
	writable
)

// region is a buffer that holds one tensor, with the bytes that it had before any op.
type region struct {
	buffer kernels.Buffer
	image  []byte
	tensor kernels.Tensor
	access access
}

// place puts a tensor between guard zones. Without values it is poisoned.
func (r *rig) place(dtype kernels.DType, s shape, l layout, a access, values *mat.Dense) kernels.Tensor {
	offset, stride := guardBytes, s.cols
	if l == strided {
		offset += r.rng.IntN(2) * kernels.Align * dtype.Size()
		stride = kernels.RoundUp(s.cols, kernels.Align) + r.rng.IntN(3)*kernels.Align
	}
	image := bytes.Repeat([]byte{poison}, offset+s.rows*stride*dtype.Size()+guardBytes)
	for i := 0; values != nil && i < s.rows; i++ {
		encode(image[offset+i*stride*dtype.Size():], dtype, values.RawRowView(i))
	}
	buffer := r.alloc(len(image))
	r.Upload(buffer, image)
	tensor := kernels.Tensor{Addr: buffer.Addr + uintptr(offset), Rows: s.rows, Cols: s.cols, Stride: stride, DType: dtype}
	whole := tensor
	if l == strided {
		whole.Cols = kernels.RoundUp(s.cols, kernels.Align) // the padding of logits holds garbage
	}
	r.regions = append(r.regions, region{buffer, image, whole, a})
	return tensor
}

// input uploads activations that ops only read.
func (r *rig) input(values *mat.Dense) kernels.Tensor {
	return r.place(r.dtype, shapeOf(values), strided, readOnly, values)
}

// inout uploads activations that ops may overwrite.
func (r *rig) inout(values *mat.Dense) kernels.Tensor {
	return r.place(r.dtype, shapeOf(values), strided, writable, values)
}

// output returns poisoned activations.
func (r *rig) output(rows, cols int) kernels.Tensor {
	return r.place(r.dtype, shape{rows, cols}, strided, writable, nil)
}

// denseInput uploads values that ops only read. For nil it returns the absent tensor.
func (r *rig) denseInput(dtype kernels.DType, values *mat.Dense) kernels.Tensor {
	if values == nil {
		return absent
	}
	return r.place(dtype, shapeOf(values), dense, readOnly, values)
}

func (r *rig) denseInout(values *mat.Dense) kernels.Tensor {
	return r.place(kernels.F32, shapeOf(values), dense, writable, values)
}

func (r *rig) denseOutput(dtype kernels.DType, rows, cols int) kernels.Tensor {
	return r.place(dtype, shape{rows, cols}, dense, writable, nil)
}

// records uploads the bytes of picks or draws.
func (r *rig) records(data []byte, width int) kernels.Tensor {
	words := decode(data, kernels.I32, len(data)/kernels.I32.Size())
	return r.denseInput(kernels.I32, mat.NewDense(len(words)/width, width, words))
}

func (r *rig) download(b kernels.Buffer) []byte {
	data := make([]byte, b.Size)
	must(r.Download(data, b))
	return data
}

func (r *rig) read(t kernels.Tensor) *mat.Dense {
	data := r.download(t.Buffer())
	values := mat.NewDense(t.Rows, t.Cols, nil)
	for i := range t.Rows {
		values.SetRow(i, decode(data[i*t.Stride*t.DType.Size():], t.DType, t.Cols))
	}
	return values
}

// requireIntact fails if a byte changed that no op may write.
func (r *rig) requireIntact(g region) {
	now := r.download(g.buffer)
	t := g.tensor
	offset := int(t.Addr - g.buffer.Addr)
	for i := 0; g.access == writable && i < t.Rows; i++ {
		start := offset + i*t.Stride*t.DType.Size()
		copy(now[start:], g.image[start:start+t.Cols*t.DType.Size()])
	}
	if bytes.Equal(now, g.image) {
		return
	}
	at := 0
	for now[at] == g.image[at] {
		at++
	}
	role := map[access]string{readOnly: "input", writable: "output"}[g.access]
	fail("stray write at byte %d of a %dx%d %s %s with stride %d", at-offset, t.Rows, t.Cols, t.DType, role, t.Stride)
}

func encode(dst []byte, dtype kernels.DType, values []float64) {
	for i, x := range values {
		switch dtype {
		case kernels.BF16:
			binary.LittleEndian.PutUint16(dst[2*i:], kernels.ToBF16(float32(x)))
		case kernels.F32:
			binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(float32(x)))
		case kernels.I32:
			binary.LittleEndian.PutUint32(dst[4*i:], uint32(int32(x)))
		}
	}
}

func decode(src []byte, dtype kernels.DType, count int) []float64 {
	values := make([]float64, count)
	for i := range values {
		switch dtype {
		case kernels.BF16:
			values[i] = float64(kernels.FromBF16(binary.LittleEndian.Uint16(src[2*i:])))
		case kernels.F32:
			values[i] = float64(math.Float32frombits(binary.LittleEndian.Uint32(src[4*i:])))
		case kernels.I32:
			values[i] = float64(int32(binary.LittleEndian.Uint32(src[4*i:])))
		}
	}
	return values
}
