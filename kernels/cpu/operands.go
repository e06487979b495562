package cpu

// #include "calls.h"
import "C"

import (
	"fmt"

	"lockstep/kernels"
)

// An index is out of range, and the package does not compile, if calls.h disagrees with package kernels.
var (
	_ = [1]int{}[C.PAGE_SLOTS-kernels.PageSize]
	_ = [1]int{}[C.SPAN_SLOTS-kernels.SpanSize]
	_ = [1]int{}[C.MAX_PARTS-kernels.MaxParts]
	_ = [1]int{}[C.SQUARE_SUMS-kernels.SquareSums]
	_ = [1]int{}[C.NONE-kernels.None]
	_ = [1]int{}[C.MAX_EXPERTS-kernels.MaxExperts]
	_ = [1]int{}[C.FORMAT_PLAIN-kernels.Plain]
	_ = [1]int{}[C.FORMAT_NF4-kernels.NF4]
	_ = [1]int{}[C.FORMAT_MXFP4-kernels.MXFP4]
)

func require(holds bool, mistake string) {
	if !holds {
		panic("cpu: " + mistake)
	}
}

// typed checks a tensor's type and shape, and converts it for C.
func typed(name string, t kernels.Tensor, dtype kernels.DType, rows, cols int) C.struct_tensor {
	if t.Absent() && rows*cols > 0 {
		panic("cpu: " + name + " is absent")
	}
	if t.DType != dtype || t.Rows != rows || t.Cols != cols || (rows > 1 && t.Stride < cols) {
		panic(fmt.Sprintf("cpu: %s is %v, %d×%d with stride %d, but must be %v, %d×%d",
			name, t.DType, t.Rows, t.Cols, t.Stride, dtype, rows, cols))
	}
	return C.struct_tensor{addr: C.uintptr_t(t.Addr), rows: C.long(rows), cols: C.long(cols), stride: C.long(t.Stride)}
}

func floats(name string, t kernels.Tensor, rows, cols int) C.struct_tensor {
	return typed(name, t, kernels.F32, rows, cols)
}

func optional(name string, t kernels.Tensor, rows, cols int) C.struct_tensor {
	if t.Absent() {
		return C.struct_tensor{}
	}
	return floats(name, t, rows, cols)
}

func requireDense(name string, t kernels.Tensor) {
	if t.Rows > 1 && t.Stride != t.Cols {
		panic("cpu: " + name + " has gaps between its rows")
	}
}

// integers checks a dense I32 tensor.
func integers(name string, t kernels.Tensor, rows, cols int) C.struct_tensor {
	requireDense(name, t)
	return typed(name, t, kernels.I32, rows, cols)
}

// flat checks a dense F32 tensor of any shape, and returns its address.
func flat(name string, t kernels.Tensor, count int) C.uintptr_t {
	requireDense(name, t)
	if t.Rows*t.Cols != count {
		panic(fmt.Sprintf("cpu: %s has %d elements, but must have %d", name, t.Rows*t.Cols, count))
	}
	return floats(name, t, t.Rows, t.Cols).addr
}

func matrix(w kernels.Matrix) C.struct_matrix {
	if w.Rows <= 0 || w.Cols <= 0 || w.Cols%w.Format.Block() != 0 || w.Buf.Size < matrixBytes(w.Format, w.Rows, w.Cols) {
		panic(fmt.Sprintf("cpu: a %v matrix of %d×%d in %d bytes", w.Format, w.Rows, w.Cols, w.Buf.Size))
	}
	m := C.struct_matrix{addr: C.uintptr_t(w.Buf.Addr), rows: C.long(w.Rows), cols: C.long(w.Cols), format: C.long(w.Format)}
	for code, level := range w.Format.Levels() {
		m.levels[code] = C.float(level)
	}
	return m
}

func plainMatrix(name string, w kernels.Matrix) C.struct_matrix {
	if w.Format != kernels.Plain {
		panic("cpu: " + name + " is packed")
	}
	return matrix(w)
}
