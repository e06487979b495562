// Package safetensors reads and writes the weight files of Hugging Face models and adapters.
//
// Files are mapped read-only, so a tensor's Data is valid until its Set is closed and must not be
// written to. Data is little-endian and may be unaligned. Opening checks the header against the size
// of the file; no later call can fail on a file that stays as it is.
package safetensors

import (
	"encoding/binary"
	"math"
	"os"
	"unsafe"

	format "github.com/nlpodyssey/safetensors"
	"golang.org/x/sys/unix"
)

// DType is the type of a tensor's elements.
type DType = format.DType

// The element types that Tensor.Decode understands.
const (
	BF16 = format.BF16
	F16  = format.F16
	F32  = format.F32
)

// Tensor is a row-major tensor in a mapped file.
type Tensor struct {
	Path  string // of the file
	DType DType
	Shape []int
	Data  []byte

	mapping []byte // the whole file
}

// IsFloat reports whether t has one of the types that Decode understands.
func (t Tensor) IsFloat() bool { return t.DType == BF16 || t.DType == F16 || t.DType == F32 }

// Len returns the number of elements.
func (t Tensor) Len() int { return len(t.Data) / int(t.DType.Size()) }

// Slice returns count elements of t, starting at first, as a vector.
func (t Tensor) Slice(first, count int) Tensor {
	size := int(t.DType.Size())
	t.Data = t.Data[first*size : (first+count)*size]
	t.Shape = []int{count}
	return t
}

// Decode sets the first Len values of dst to the elements of t, exactly.
func (t Tensor) Decode(dst []float32) {
	dst = dst[:t.Len()]
	switch t.DType {
	case BF16:
		for i := range dst {
			dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(t.Data[2*i:])) << 16)
		}
	case F16:
		for i := range dst {
			dst[i] = fromF16(binary.LittleEndian.Uint16(t.Data[2*i:]))
		}
	case F32:
		for i := range dst {
			dst[i] = math.Float32frombits(binary.LittleEndian.Uint32(t.Data[4*i:]))
		}
	default:
		panic("safetensors: cannot decode " + t.DType.String())
	}
}

// Release takes the pages of t out of the process's resident memory, so that a model that was copied
// to its device is not held twice. Data stays valid: it is read from the file again when touched.
func (t Tensor) Release() {
	if len(t.Data) == 0 {
		return
	}
	start := int(uintptr(unsafe.Pointer(&t.Data[0])) - uintptr(unsafe.Pointer(&t.mapping[0])))
	pages := t.mapping[start-start%os.Getpagesize() : start+len(t.Data)]
	_ = unix.Madvise(pages, unix.MADV_DONTNEED) // only advice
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
