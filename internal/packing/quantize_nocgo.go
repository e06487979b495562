//go:build !cgo

package packing

import (
	"encoding/binary"
	"math"
)

// quantizeBlocks gives the bits of quantize.h, which explains them, so that a client merges into the same weights.
func quantizeBlocks(codes, scales []byte, values, levels []float32) {
	const smallestDivisor float32 = 1e-38
	for block := range len(values) / nf4Block {
		weights := values[block*nf4Block:][:nf4Block]
		var largest uint32
		for _, weight := range weights {
			largest = max(largest, math.Float32bits(weight)&math.MaxInt32)
		}
		binary.LittleEndian.PutUint32(scales[block*nf4ScaleBytes:], largest)
		reciprocal := 1 / smallestDivisor
		if scale := math.Float32frombits(largest); scale > smallestDivisor {
			reciprocal = 1 / scale
		}
		for i := 0; i < nf4Block; i += 2 {
			codes[(block*nf4Block+i)/2] = nearest(levels, weights[i]*reciprocal) | nearest(levels, weights[i+1]*reciprocal)<<4
		}
	}
}

func nearest(levels []float32, value float32) (code byte) {
	for int(code) < len(levels)-1 && value > (levels[code]+levels[code+1])/2 {
		code++
	}
	return code
}
