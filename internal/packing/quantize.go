package packing

import (
	"runtime"
	"sync"

	"lockstep/kernels"
)

const (
	nf4Block      = 64
	nf4ScaleBytes = 4

	blocksPerThread = 1 << 12 // at least, so that a thread is worth starting
)

// QuantizeNF4 sets codes and scales from values, which are whole blocks. A block's scale is its largest
// magnitude. A code is that of the level nearest to the weight times the scale's reciprocal, and of two the lower.
// A block with a weight that is not finite decodes to none that are, so that the fault still shows.
//
// The CUDA kernel of bitsandbytes approximates the reciprocal, and four of its bounds differ in the last bit, so it
// may give the other level to a weight halfway between two. It also counts subnormal numbers as zero, and gives a
// block of zeros the code of -1, which decodes to the same.
func QuantizeNF4(codes, scales []byte, values []float32) {
	checkSizes(kernels.NF4, len(values), codes, scales)
	levels := kernels.NF4.Levels()
	blocks := len(values) / nf4Block
	share := max(blocks/runtime.GOMAXPROCS(0)+1, blocksPerThread)
	var threads sync.WaitGroup
	for first := 0; first < blocks; first += share {
		threads.Go(func() {
			end := min(first+share, blocks)
			quantizeBlocks(codes[first*nf4Block/2:], scales[first*nf4ScaleBytes:], values[first*nf4Block:end*nf4Block], levels[:])
		})
	}
	threads.Wait()
}
