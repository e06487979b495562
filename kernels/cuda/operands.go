package cuda

// #include "params.h"
import "C"

import (
	"fmt"
	"math"

	"lockstep/kernels"
)

// vectorBytes is the alignment of the kernels' wide loads and stores. On a card a misaligned one kills
// the context, so the functions below check each operand as they turn it into a kernel's parameter.
const vectorBytes = 16

func require(ok bool, format string, args ...any) {
	if !ok {
		panic("cuda: " + fmt.Sprintf(format, args...))
	}
}

func requireShape(name string, t kernels.Tensor, dtype kernels.DType, rows, cols int) {
	if t.Absent() || t.DType != dtype || t.Rows != rows || t.Cols != cols {
		panic(fmt.Sprintf("cuda: %s is %+v, and must be %d×%d %s", name, t, rows, cols, dtype))
	}
}

// requireAligned checks that t's rows can be read in vectors.
func requireAligned(name string, t kernels.Tensor) {
	strided := t.Stride%kernels.Align == 0 && t.Stride >= t.Cols || t.Rows <= 1
	if t.Addr%vectorBytes != 0 || !strided || max(t.Rows, t.Stride) > math.MaxInt32 {
		panic(fmt.Sprintf("cuda: %s is %+v, and its rows must start at multiples of %d elements", name, t, kernels.Align))
	}
}

// activation checks a bf16 tensor whose width is a multiple of kernels.Align.
func activation(name string, t kernels.Tensor, rows, cols int) C.BF16Tensor {
	if cols%kernels.Align != 0 {
		panic(fmt.Sprintf("cuda: %s has %d columns, and must have a multiple of %d", name, cols, kernels.Align))
	}
	return raggedBF16(name, t, rows, cols)
}

// raggedBF16 checks a bf16 tensor of any width.
func raggedBF16(name string, t kernels.Tensor, rows, cols int) C.BF16Tensor {
	requireShape(name, t, kernels.BF16, rows, cols)
	requireAligned(name, t)
	return C.BF16Tensor{data: C.uint64_t(t.Addr), rows: C.int(rows), cols: C.int(cols), stride: C.int(t.Stride)}
}

// raggedF32 checks an fp32 tensor of any width.
func raggedF32(name string, t kernels.Tensor, rows, cols int) C.F32Tensor {
	requireShape(name, t, kernels.F32, rows, cols)
	requireAligned(name, t)
	return C.F32Tensor{data: C.uint64_t(t.Addr), rows: C.int(rows), cols: C.int(cols), stride: C.int(t.Stride)}
}

// weightRow checks a norm's weight or a bias.
func weightRow(name string, t kernels.Tensor, cols int) C.uint64_t {
	return raggedF32(name, t, 1, cols).data
}

// dense checks a tensor without gaps, which is read one element at a time.
func dense(name string, t kernels.Tensor, dtype kernels.DType, rows, cols int) C.uint64_t {
	requireShape(name, t, dtype, rows, cols)
	if t.Stride != cols && rows > 1 {
		panic(fmt.Sprintf("cuda: %s is %+v, and must be dense", name, t))
	}
	return C.uint64_t(t.Addr)
}

// flat checks a dense tensor of any shape with size elements, which is read in vectors.
func flat(name string, t kernels.Tensor, dtype kernels.DType, size int) C.uint64_t {
	if t.Rows*t.Cols != size || size%kernels.Align != 0 || t.Addr%vectorBytes != 0 {
		panic(fmt.Sprintf("cuda: %s is %+v, and must hold %d elements in aligned groups of %d", name, t, size, kernels.Align))
	}
	return dense(name, t, dtype, t.Rows, t.Cols)
}

func matrix(name string, w kernels.Matrix) C.BF16Tensor {
	require(w.Format == kernels.Plain, "%s is %v, and must be bf16", name, w.Format)
	return activation(name, kernels.View(w.Buf, kernels.BF16, w.Rows, w.Cols), w.Rows, w.Cols)
}

func flag(set bool) C.int {
	if set {
		return 1
	}
	return 0
}
