package packing

import (
	"encoding/binary"
	"fmt"
	"math"

	"lockstep/kernels"
)

// Decode sets dst, which is whole blocks, to the weights that codes and scales stand for.
func Decode(dst []float32, f kernels.Format, codes, scales []byte) {
	checkSizes(f, len(dst), codes, scales)
	levels, block := f.Levels(), f.Block()
	for b := range len(dst) / block {
		scale, weights := scaleOf(f, scales, b), dst[b*block:][:block]
		for i, pair := range codes[b*block/2:][:block/2] {
			weights[2*i] = levels[pair&15] * scale
			weights[2*i+1] = levels[pair>>4] * scale
		}
	}
}

func scaleOf(f kernels.Format, scales []byte, block int) float32 {
	switch {
	case f == kernels.NF4:
		return math.Float32frombits(binary.LittleEndian.Uint32(scales[4*block:]))
	case scales[block] == 255:
		return float32(math.NaN())
	default:
		return float32(math.Ldexp(1, int(scales[block])-127))
	}
}

func checkSizes(f kernels.Format, weights int, codes, scales []byte) {
	if f == kernels.Plain || weights%f.Block() != 0 || len(codes) != weights/2 || len(scales) != weights/f.Block()*f.ScaleBytes() {
		panic(fmt.Sprintf("packing: %d %v weights with %d bytes of codes and %d of scales", weights, f, len(codes), len(scales)))
	}
}
