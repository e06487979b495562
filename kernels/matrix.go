package kernels

import "fmt"

// Format says how a frozen weight is stored.
//
// A packed format has a 4-bit code for each weight, and a scale for each block of neighbours in a row. The
// weight is the code's level times the scale, rounded to fp32 and then to the back end's activation type. A
// matmul decodes it on the way, and has the bits that it would have with those values in its place.
type Format uint8

// The formats.
const (
	Plain Format = iota // bf16
	NF4                 // blocks of 64; a scale is a little-endian fp32
	MXFP4               // blocks of 32; a scale is a byte b below 255, and stands for 2^(b-127)
)

func (f Format) String() string { return [...]string{"bf16", "nf4", "mxfp4"}[f] }

// Block returns the number of weights of which a row holds a multiple. In a packed format they share a scale.
func (f Format) Block() int { return [...]int{Align, 64, 32}[f] }

// ScaleBytes returns the size of a block's scale.
func (f Format) ScaleBytes() int { return [...]int{0, 4, 1}[f] }

// Levels returns what the codes of a packed format stand for.
func (f Format) Levels() [16]float32 {
	if f == MXFP4 {
		return [16]float32{0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6}
	}
	// Quantiles of the normal distribution, from the QLoRA paper.
	return [16]float32{
		-1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453,
		-0.28444138169288635, -0.18477343022823334, -0.09105003625154495, 0,
		0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
		0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
	}
}

// Matrix is a frozen weight with a row per output, in a layout that is the back end's own.
// Cols is a multiple of Format.Block; Rows is any positive number.
type Matrix struct {
	Buf        Buffer // of Backend.MatrixBytes bytes
	Rows, Cols int
	Format     Format
}

// FirstRows returns the matrix of w's first rows. Every back end's Plain layout allows that.
func (w Matrix) FirstRows(count int) Matrix {
	if count < 1 || count > w.Rows || w.Format != Plain {
		panic(fmt.Sprintf("kernels: the first %d rows of a %v matrix with %d", count, w.Format, w.Rows))
	}
	w.Rows = count
	return w
}

// Stack is Count matrices of one shape, one after another in memory.
type Stack struct {
	First Matrix
	Count int
}

// Stride returns the bytes from one matrix to the next.
func (s Stack) Stride() int { return RoundUp(s.First.Buf.Size, BufferAlign) }

// At returns one of the matrices.
func (s Stack) At(index int) Matrix {
	if index < 0 || index >= s.Count {
		panic(fmt.Sprintf("kernels: matrix %d of a stack of %d", index, s.Count))
	}
	w := s.First
	w.Buf.Addr += uintptr(index * s.Stride())
	return w
}
