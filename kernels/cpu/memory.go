package cpu

/*
#include "calls.h"

static void* pointer_to(uintptr_t addr) { return (void*)addr; }

static void run_pack(const struct kernels* k, struct pool* pool, struct pack_call call, const void* src) {
  k->pack(pool, &call, src);
}
*/
import "C"

import (
	"errors"
	"fmt"
	"math"
	"unsafe"

	"golang.org/x/sys/unix"

	"lockstep/kernels"
)

const hugePage = 2 << 20

// elements returns device memory as a slice.
func elements[T any](addr uintptr, count int) []T {
	return unsafe.Slice((*T)(C.pointer_to(C.uintptr_t(addr))), count)
}

// Alloc maps memory that takes no room until it is written.
func (b *backend) Alloc(size int) (kernels.Buffer, error) {
	b.requireEager("Alloc")
	require(size >= 0, "Alloc of a negative size")
	slack := 1 // an empty buffer needs an address too
	if size >= hugePage {
		slack = hugePage
	}
	length := min(size, math.MaxInt-slack) + slack
	mapping, err := unix.Mmap(-1, 0, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return kernels.Buffer{}, fmt.Errorf("cpu: allocating %d bytes: %w", size, err)
	}
	if size >= hugePage {
		adviseHugePages(mapping)
	}
	addr := uintptr(kernels.RoundUp(int(uintptr(unsafe.Pointer(&mapping[0]))), slack))
	b.mappings[addr] = mapping
	return kernels.Buffer{Addr: addr, Size: size}, nil
}

func (b *backend) Free(buffer kernels.Buffer) {
	if buffer.Addr == 0 || b.pool == nil {
		return
	}
	b.requireEager("Free")
	mapping, allocated := b.mappings[buffer.Addr]
	require(allocated, "Free of a buffer that is not allocated")
	unpoison(mapping)
	if unix.Munmap(mapping) == nil { // otherwise Close tries again, and reports it
		delete(b.mappings, buffer.Addr)
	}
}

// Discard lets the system have a buffer's pages until they are written again.
func (b *backend) Discard(buffer kernels.Buffer) {
	b.requireEager("Discard")
	mapping, allocated := b.mappings[buffer.Addr]
	require(allocated, "Discard of a buffer that is not allocated")
	_ = unix.Madvise(mapping, unix.MADV_DONTNEED) // or else they stay
}

func (b *backend) unmapAll() error {
	var failures []error
	for _, mapping := range b.mappings {
		unpoison(mapping)
		if err := unix.Munmap(mapping); err != nil {
			failures = append(failures, fmt.Errorf("cpu: releasing %d bytes: %w", len(mapping), err))
		}
	}
	clear(b.mappings)
	return errors.Join(failures...)
}

func (b *backend) Upload(dst kernels.Buffer, src []byte) {
	b.requireEager("Upload")
	copy(elements[byte](dst.Slice(0, len(src)).Addr, len(src)), src)
}

func (b *backend) Download(dst []byte, src kernels.Buffer) error {
	b.requireEager("Download")
	copy(dst, elements[byte](src.Slice(0, len(dst)).Addr, len(dst)))
	return nil
}

func (*backend) MatrixBytes(format kernels.Format, rows, cols int) int {
	return matrixBytes(format, rows, cols)
}

func matrixBytes(format kernels.Format, rows, cols int) int {
	if format != kernels.Plain {
		codes, scales := packedRowBytes(format, cols)
		return kernels.RoundUp(rows, C.PANEL) * (codes + scales)
	}
	return kernels.RoundUp(rows, C.PANEL) * kernels.RoundUp(cols, C.PANEL) * kernels.BF16.Size()
}

func (b *backend) UploadMatrix(w kernels.Matrix, firstRow int, src []byte) {
	b.requireEager("UploadMatrix")
	weight := plainMatrix("UploadMatrix's matrix", w)
	rowBytes := w.Cols * kernels.BF16.Size()
	rows := len(src) / rowBytes
	require(len(src)%rowBytes == 0, "UploadMatrix of a part of a row")
	require(firstRow >= 0 && firstRow+rows <= w.Rows, "UploadMatrix of rows outside the matrix")
	if rows > 0 {
		call := C.struct_pack_call{weight: weight, first_row: C.long(firstRow), rows: C.long(rows)}
		C.run_pack(b.kernels, b.pool, call, unsafe.Pointer(&src[0]))
	}
}
