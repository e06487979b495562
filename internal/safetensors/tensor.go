package safetensors

import (
	"encoding/binary"
	"math"
	"slices"

	format "github.com/nlpodyssey/safetensors"
)

// DType is the type of a tensor's elements.
type DType = format.DType

// The element types that Tensor.Decode understands.
const (
	BF16 = format.BF16
	F16  = format.F16
	F32  = format.F32
)

// The types of counts and of packed weights, which Decode does not read.
const (
	I64 = format.I64
	U8  = format.U8
)

// Tensor is a row-major tensor in a file. It can be read until its Set is closed.
type Tensor struct {
	Path  string // of the file
	DType DType
	Shape []int

	file       *file
	start, end int64
}

// IsFloat reports whether t has one of the types that Decode understands.
func (t Tensor) IsFloat() bool { return t.DType == BF16 || t.DType == F16 || t.DType == F32 }

// Len returns the number of elements.
func (t Tensor) Len() int { return int(t.end-t.start) / int(t.DType.Size()) }

// Slice returns count elements of t, starting at first, as a vector.
func (t Tensor) Slice(first, count int) Tensor {
	if first < 0 || count < 0 || first+count > t.Len() {
		panic("safetensors: a slice lies outside its tensor")
	}
	size := int64(t.DType.Size())
	t.start += int64(first) * size
	t.end = t.start + int64(count)*size
	t.Shape = []int{count}
	return t
}

// Bytes returns t as a vector of U8.
func (t Tensor) Bytes() Tensor {
	t.DType, t.Shape = U8, []int{int(t.end - t.start)}
	return t
}

// Read returns the little-endian elements of t, in buffer if that is large enough.
func (t Tensor) Read(buffer []byte) ([]byte, error) {
	size := int(t.end - t.start)
	buffer = slices.Grow(buffer[:0], size)[:size]
	return buffer, t.file.readUnchanged(buffer, t.start)
}

// Decode sets the first Len values of dst to the elements of t, exactly.
func (t Tensor) Decode(dst []float32) error {
	const pieceValues = 1 << 16
	var data []byte
	for first := 0; first < t.Len(); first += pieceValues {
		piece := t.Slice(first, min(pieceValues, t.Len()-first))
		var err error
		if data, err = piece.Read(data); err != nil {
			return err
		}
		decode(dst[first:first+piece.Len()], t.DType, data)
	}
	return nil
}

func decode(dst []float32, dtype DType, data []byte) {
	switch dtype {
	case BF16:
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(data[2*i:])) << 16)
		}
	case F16:
		for i := range dst {
			dst[i] = fromF16(binary.LittleEndian.Uint16(data[2*i:]))
		}
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		}
	default:
		panic("safetensors: cannot decode " + dtype.String())
	}
}

func fromF16(bits uint16) float32 {
	sign := uint32(bits&0x8000) << 16
	exponent := uint32(bits>>10) & 0x1f
	fraction := uint32(bits & 0x3ff)
	switch exponent {
	case 0:
		return math.Float32frombits(sign | math.Float32bits(float32(fraction)*0x1p-24))
	case 0x1f:
		return math.Float32frombits(sign | 0xff<<23 | fraction<<13)
	default:
		return math.Float32frombits(sign | (exponent+127-15)<<23 | fraction<<13)
	}
}
