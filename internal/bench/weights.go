package bench

import (
	"math"
	"slices"

	"lockstep/kernels"
)

// frozen is a weight's pattern in some format. All blocks of a packed one have the same scale.
type frozen struct {
	pattern
	format kernels.Format
	codes  []byte // one for each of the pattern's values
	scale  []byte // as it is stored
}

// frozen returns weights that keep the size of activations.
func (s *session) frozen(f kernels.Format, cols int) frozen {
	deviation := 1 / math.Sqrt(float64(cols))
	if f == kernels.Plain {
		return frozen{pattern: s.pattern(cols, deviation)}
	}
	w := frozen{pattern: pattern{make([]float32, period), cols}, format: f, codes: make([]byte, period)}
	exponent := math.Ilogb(deviation)
	scale := float32(math.Ldexp(1, exponent))
	w.scale = kernels.Bytes([]float32{scale})
	if f == kernels.MXFP4 {
		w.scale = []byte{byte(127 + exponent)}
	}
	for i := range w.codes {
		w.codes[i] = byte(s.rng.IntN(16))
		w.values[i] = f.Levels()[w.codes[i]] * scale
	}
	return w
}

// fromRow returns w without its first rows.
func (w frozen) fromRow(first int) frozen {
	if w.format != kernels.Plain {
		w.codes = rotated(w.codes, first*w.cols%period)
	}
	w.pattern = w.pattern.fromRow(first)
	return w
}

// uploader returns a function that fills a matrix with the first rows of w.
func (w frozen) uploader(device kernels.Backend, rows int) func(kernels.Matrix) {
	if w.format == kernels.Plain {
		data := w.bytes(kernels.BF16, rows)
		return func(dst kernels.Matrix) { device.UploadMatrix(dst, 0, data) }
	}
	pairs := make([]byte, period)
	for i := range pairs {
		pairs[i] = w.codes[2*i%period] | w.codes[(2*i+1)%period]<<4
	}
	codes, scales := repeated(pairs, rows*w.cols/2), slices.Repeat(w.scale, rows*w.cols/w.format.Block())
	return func(dst kernels.Matrix) { device.UploadPacked(dst, 0, codes, scales) }
}

// matrixBytes returns the size of a matrix without a back end's padding.
func matrixBytes(f kernels.Format, rows, cols int) int {
	if f == kernels.Plain {
		return rows * cols * kernels.BF16.Size()
	}
	return rows*cols/2 + rows*cols/f.Block()*f.ScaleBytes()
}

// stack returns matrices that are yet to be filled.
func (s *session) stack(w frozen, rows, count int) kernels.Stack {
	stack := kernels.Stack{First: kernels.Matrix{Rows: rows, Cols: w.cols, Format: w.format}, Count: count}
	stack.First.Buf.Size = s.device.MatrixBytes(w.format, rows, w.cols)
	stack.First.Buf.Addr = s.alloc(count * stack.Stride()).Addr
	return stack
}

// matrices returns equal copies of a frozen weight, enough to overflow the cache.
func (s *session) matrices(w frozen, rows int) []kernels.Matrix {
	copies, fill := make([]kernels.Matrix, copiesOf(matrixBytes(w.format, rows, w.cols))), w.uploader(s.device, rows)
	stack := s.stack(w, rows, len(copies))
	for i := range copies {
		if copies[i] = stack.At(i); s.ok() {
			fill(copies[i])
		}
	}
	return copies
}
