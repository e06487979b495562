package cpu

/*
#include "calls.h"

static void run_pack_codes(const struct kernels* k, struct pool* pool, struct pack_call call, const void* codes,
                           const void* scales) {
  k->pack_codes(pool, &call, codes, scales);
}
*/
import "C"

import (
	"unsafe"

	"lockstep/kernels"
)

const codesPerByte = 2

// packedRowBytes returns the sizes of a row's codes and of its scales.
func packedRowBytes(f kernels.Format, cols int) (codes, scales int) {
	return cols / codesPerByte, cols / f.Block() * f.ScaleBytes()
}

func (b *backend) UploadPacked(w kernels.Matrix, firstRow int, codes, scales []byte) {
	b.requireEager("UploadPacked")
	require(w.Format != kernels.Plain, "UploadPacked into a Plain matrix")
	weight := matrix(w)
	codeBytes, scaleBytes := packedRowBytes(w.Format, w.Cols)
	rows := len(codes) / codeBytes
	require(len(codes)%codeBytes == 0, "UploadPacked of a part of a row")
	require(len(scales) == rows*scaleBytes, "UploadPacked with scales that do not match the codes")
	require(firstRow >= 0 && firstRow+rows <= w.Rows, "UploadPacked of rows outside the matrix")
	if rows > 0 {
		call := C.struct_pack_call{weight: weight, first_row: C.long(firstRow), rows: C.long(rows)}
		C.run_pack_codes(b.kernels, b.pool, call, unsafe.Pointer(&codes[0]), unsafe.Pointer(&scales[0]))
	}
}
