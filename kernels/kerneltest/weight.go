package kerneltest

import (
	"encoding/binary"
	"math"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// weight is a frozen matrix on the host.
type weight struct {
	format        kernels.Format
	values        *mat.Dense // what a matmul must use
	codes, scales []byte     // of a packed format
}

// newWeight draws a matrix that keeps the size of activations. Neighbouring blocks have different scales.
func (r *rig) newWeight(f kernels.Format, rows, cols int) weight {
	deviation := 1 / math.Sqrt(float64(cols))
	if f == kernels.Plain {
		return weight{values: r.random(kernels.BF16, rows, cols, deviation)}
	}
	var scales []byte
	for range rows * cols / f.Block() {
		if f == kernels.NF4 {
			scales = appendFloat(scales, float32(deviation*(1+2*r.rng.Float64())))
		} else {
			scales = append(scales, byte(mxBias+math.Ilogb(deviation)-r.rng.IntN(4)))
		}
	}
	codes := make([]byte, rows*cols/2)
	for i := range codes {
		codes[i] = byte(r.rng.Uint32())
	}
	return r.unpack(f, shape{rows, cols}, codes, scales)
}

// mxBias is the MXFP4 scale that stands for 1.
const mxBias = 127

func appendFloat(data []byte, x float32) []byte {
	return binary.LittleEndian.AppendUint32(data, math.Float32bits(x))
}

// unpack decodes a packed matrix as kernels.Format defines it.
func (r *rig) unpack(f kernels.Format, s shape, codes, scales []byte) weight {
	levels, values := f.Levels(), make([]float64, s.rows*s.cols)
	size := f.Block()
	for block := range len(values) / size {
		scale := scaleOf(f, scales[block*f.ScaleBytes():])
		for i := block * size; i < (block+1)*size; i++ {
			values[i] = round(r.dtype, scale*float64(levels[codes[i/2]>>(i%2*4)&0xf]))
		}
	}
	return weight{f, mat.NewDense(s.rows, s.cols, values), codes, scales}
}

func scaleOf(f kernels.Format, stored []byte) float64 {
	if f == kernels.NF4 {
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(stored)))
	}
	return math.Ldexp(1, int(stored[0])-mxBias)
}

// matrix uploads bf16 values.
func (r *rig) matrix(values *mat.Dense) kernels.Matrix { return r.stack(weight{values: values}).First }

// stack uploads matrices of one shape and format, the last one first.
func (r *rig) stack(weights ...weight) kernels.Stack {
	rows, cols := weights[0].values.Dims()
	first := kernels.Matrix{Rows: rows, Cols: cols, Format: weights[0].format}
	first.Buf.Size = r.MatrixBytes(first.Format, rows, cols)
	s := kernels.Stack{First: first, Count: len(weights)}
	size := (s.Count-1)*s.Stride() + first.Buf.Size
	s.First.Buf.Addr = r.denseOutput(kernels.BF16, 1, (size+1)/2).Addr
	for i := s.Count - 1; i >= 0; i-- {
		r.uploadInPieces(s.At(i), weights[i])
	}
	return s
}

// uploadInPieces cuts w unevenly, and uploads the pieces in random order.
func (r *rig) uploadInPieces(dst kernels.Matrix, w weight) {
	edges := []int{0}
	for end := 0; end < dst.Rows; {
		end = min(dst.Rows, end+1+r.rng.IntN(dst.Rows/2+1))
		edges = append(edges, end)
	}
	for _, piece := range r.rng.Perm(len(edges) - 1) {
		r.uploadRows(dst, w, edges[piece], edges[piece+1])
	}
}

// uploadRows uploads from odd host addresses, and overwrites them at once.
func (r *rig) uploadRows(dst kernels.Matrix, w weight, first, end int) {
	if w.format == kernels.Plain {
		piece := unaligned(2 * (end - first) * dst.Cols)
		for i := first; i < end; i++ {
			encode(piece[2*(i-first)*dst.Cols:], kernels.BF16, w.values.RawRowView(i))
		}
		r.UploadMatrix(dst, first, piece)
		clear(piece)
		return
	}
	cut := func(whole []byte) []byte {
		rowBytes := len(whole) / dst.Rows
		piece := unaligned((end - first) * rowBytes)
		copy(piece, whole[first*rowBytes:])
		return piece
	}
	codes, scales := cut(w.codes), cut(w.scales)
	r.UploadPacked(dst, first, codes, scales)
	clear(codes)
	clear(scales)
}

func unaligned(size int) []byte { return make([]byte, 1+size)[1:] }
