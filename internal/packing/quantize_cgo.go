package packing

// #cgo CFLAGS: -O3
// #include "quantize.h"
import "C"

func quantizeBlocks(codes, scales []byte, values, levels []float32) {
	C.quantize_nf4((*C.uint8_t)(&codes[0]), (*C.uint8_t)(&scales[0]),
		(*C.float)(&values[0]), C.size_t(len(values)/nf4Block), (*C.float)(&levels[0]))
}
