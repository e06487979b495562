//go:build sanitize

package cpu

/*
#cgo CFLAGS: -O1 -DSANITIZE -fsanitize=address,undefined,float-cast-overflow
#cgo LDFLAGS: -fsanitize=address,undefined,float-cast-overflow
#include <sanitizer/asan_interface.h>
#include <stdbool.h>
#include <stdint.h>

static void allow_runs(bool allowed, uintptr_t first, long runs, long bytes, long stride) {
  for (long i = 0; i < runs; i++) {
    uintptr_t start = first + i * stride;
    if (allowed) {
      __asan_unpoison_memory_region((void*)start, bytes);
    } else {
      // ASan marks 8 bytes at a time, and would leave out a part at the end.
      __asan_poison_memory_region((void*)start, (start + bytes + 7) / 8 * 8 - start);
    }
  }
}
*/
import "C"

import (
	"unsafe"

	"lockstep/kernels"
)

// fenced shows AddressSanitizer where operands end. It knows nothing of mapped memory, and in an arena the
// byte after a tensor is another's. So all device memory is poisoned, but for the rows of the running op's
// operands. Go code is not instrumented, and reads and writes as before.
type fenced struct{ *backend }

func instrument(b *backend) kernels.Backend { return fenced{b} }

func allowBytes(allowed bool, addr uintptr, size int) {
	C.allow_runs(C.bool(allowed), C.uintptr_t(addr), 1, C.long(size), 0)
}

func allowSlice[T any](allowed bool, s []T) {
	var element T
	allowBytes(allowed, uintptr(unsafe.Pointer(unsafe.SliceData(s))), len(s)*int(unsafe.Sizeof(element)))
}

func allowTensors(allowed bool, tensors ...kernels.Tensor) {
	for _, t := range tensors {
		if size := t.DType.Size(); !t.Absent() {
			C.allow_runs(C.bool(allowed), C.uintptr_t(t.Addr), C.long(t.Rows), C.long(t.Cols*size), C.long(t.Stride*size))
		}
	}
}

// allowPlan covers as much of a plan's arrays as its forest fills, and the forest's adapters.
func allowPlan(allowed bool, p *plan) {
	allowSlice(allowed, unsafe.Slice(p.forest, 1))
	allowSlice(allowed, p.rowTable[:p.rows])
	allowSlice(allowed, p.blocks[:p.forest.block_count])
	allowSlice(allowed, p.copies[:p.forest.copy_count])
	allowSlice(allowed, p.adapterList[:len(p.adapters)])
	if p.rows > 0 {
		last := p.rowTable[p.rows-1]
		allowSlice(allowed, p.pages[:int(last.pages)+kernels.PagesFor(int(last.position)+1)])
	}
	allowSlice(allowed, unsafe.Slice(p.routing, 1))
	allowSlice(allowed, unsafe.Slice(p.routing.starts, p.limits.Mixture.Experts+1))
	allowSlice(allowed, unsafe.Slice(p.routing.slots, p.rows*p.limits.Mixture.Active))
	at := layOutPlan(p.limits)
	allowBytes(allowed, p.memory.Addr+uintptr(at.ancestorGrads), at.size-at.ancestorGrads)
	for _, a := range p.adapters {
		allowTensors(allowed, a.Weights, a.Offsets)
	}
}

// expose opens an op's operands, and returns the function that closes them. A graph records both.
func (f fenced) expose(p kernels.Plan, operands ...kernels.Tensor) func() {
	allow := func(allowed bool) {
		f.do(func() {
			allowTensors(allowed, operands...)
			if own, ok := p.(*plan); ok && own.forest != nil {
				allowPlan(allowed, own)
			}
		})
	}
	allow(true)
	return func() { allow(false) }
}

func panelsOf(w kernels.Matrix) kernels.Tensor {
	return kernels.View(w.Buf, kernels.BF16, 1, w.Buf.Size/kernels.BF16.Size())
}

// panelsOfStack has a row for each matrix, and so leaves out the gaps between them.
func panelsOfStack(s kernels.Stack) kernels.Tensor {
	t := panelsOf(s.First)
	t.Rows, t.Stride = s.Count, s.Stride()/t.DType.Size()
	return t
}

func (f fenced) Alloc(size int) (kernels.Buffer, error) {
	buffer, err := f.backend.Alloc(size)
	allowSlice(false, f.mappings[buffer.Addr])
	return buffer, err
}

func (f fenced) NewPlan(l kernels.Limits) (kernels.Plan, error) {
	p, err := f.backend.NewPlan(l)
	if err == nil {
		allowSlice(false, f.mappings[f.planOf(p).memory.Addr])
	}
	return p, err
}

// unpoison comes before a mapping is released, because its addresses may be used for anything next.
func unpoison(mapping []byte) { allowSlice(true, mapping) }

func (f fenced) UploadMatrix(w kernels.Matrix, firstRow int, src []byte) {
	defer f.expose(nil, panelsOf(w))()
	f.backend.UploadMatrix(w, firstRow, src)
}

func (f fenced) UploadPacked(w kernels.Matrix, firstRow int, codes, scales []byte) {
	defer f.expose(nil, panelsOf(w))()
	f.backend.UploadPacked(w, firstRow, codes, scales)
}
