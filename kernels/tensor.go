package kernels

import (
	"fmt"
	"math"
	"unsafe"
)

// Align is the granularity, in elements, of the widths, strides and offsets of activations.
const Align = 8

// DType is the type of a tensor's elements.
type DType uint8

// The element types.
const (
	F32 DType = iota
	BF16
	I32
)

// Size returns the number of bytes in one element.
func (d DType) Size() int {
	if d == BF16 {
		return 2
	}
	return 4
}

func (d DType) String() string { return [...]string{"f32", "bf16", "i32"}[d] }

// Buffer is a range of device memory. On the CPU, Addr is an address outside the Go heap.
type Buffer struct {
	Addr uintptr
	Size int // in bytes
}

// Slice returns size bytes of b, starting at offset.
func (b Buffer) Slice(offset, size int) Buffer {
	if offset < 0 || size < 0 || offset+size > b.Size {
		panic(fmt.Sprintf("kernels: bytes %d to %d of a buffer of %d", offset, offset+size, b.Size))
	}
	return Buffer{Addr: b.Addr + uintptr(offset), Size: size}
}

// Tensor is a row-major 2-D view of device memory. It owns nothing and computes nothing.
type Tensor struct {
	Addr       uintptr // of the first element
	Rows, Cols int
	Stride     int // in elements, from one row to the next
	DType      DType
}

// View returns the start of b as a dense tensor.
func View(b Buffer, dtype DType, rows, cols int) Tensor {
	b = b.Slice(0, rows*cols*dtype.Size())
	return Tensor{Addr: b.Addr, Rows: rows, Cols: cols, Stride: cols, DType: dtype}
}

// Absent reports whether t stands for an optional operand that was left out.
func (t Tensor) Absent() bool { return t.Addr == 0 }

// SliceRows returns count rows of t, starting at first. An absent tensor stays absent.
func (t Tensor) SliceRows(first, count int) Tensor {
	if t.Absent() {
		return t
	}
	if first < 0 || count < 0 || first+count > t.Rows {
		panic(fmt.Sprintf("kernels: rows %d to %d of a tensor with %d", first, first+count, t.Rows))
	}
	t.Addr += uintptr(first * t.Stride * t.DType.Size())
	t.Rows = count
	return t
}

// SliceCols returns count columns of t, starting at first. An absent tensor stays absent.
func (t Tensor) SliceCols(first, count int) Tensor {
	if t.Absent() {
		return t
	}
	if first < 0 || count < 0 || first+count > t.Cols {
		panic(fmt.Sprintf("kernels: columns %d to %d of a tensor with %d", first, first+count, t.Cols))
	}
	t.Addr += uintptr(first * t.DType.Size())
	t.Cols = count
	return t
}

// Buffer returns the memory from t's first element to its last, gaps between rows included.
func (t Tensor) Buffer() Buffer {
	if t.Rows == 0 {
		return Buffer{Addr: t.Addr}
	}
	return Buffer{Addr: t.Addr, Size: ((t.Rows-1)*t.Stride + t.Cols) * t.DType.Size()}
}

// Element is a host type whose bytes can be copied to a device as they are.
type Element interface {
	float32 | int32 | uint16 | Pick | Draw
}

// Bytes returns the memory of values without copying it, for Upload and Download.
func Bytes[T Element](values []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(zero)))
}

// ToBF16 rounds x to the nearest bf16 value, ties to even, and returns its bits.
func ToBF16(x float32) uint16 {
	bits := math.Float32bits(x)
	if math.IsNaN(float64(x)) {
		return uint16(bits>>16) | 0x40
	}
	return uint16((bits + 0x7fff + (bits>>16)&1) >> 16)
}

// FromBF16 returns the value of the bf16 number with the given bits.
func FromBF16(bits uint16) float32 { return math.Float32frombits(uint32(bits) << 16) }

// RoundUp returns the smallest multiple of step that is at least n.
func RoundUp(n, step int) int { return (n + step - 1) / step * step }
