package packing

import (
	"encoding/binary"
	"math"
	"runtime"
	"sync"

	"lockstep/kernels"
)

const (
	nf4Block      = 64
	nf4ScaleBytes = 4

	smallestDivisor = 1e-38   // of a block's weights; it keeps the reciprocal finite
	blocksPerThread = 1 << 10 // at least, so that a thread is worth starting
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
	blocks := len(values) / nf4Block
	share := max(blocks/runtime.GOMAXPROCS(0)+1, blocksPerThread)
	var threads sync.WaitGroup
	for first := 0; first < blocks; first += share {
		threads.Go(func() {
			for b := first; b < min(first+share, blocks); b++ {
				scale := quantizeBlock((*[nf4Block / 2]byte)(codes[b*nf4Block/2:]), (*[nf4Block]float32)(values[b*nf4Block:]))
				binary.LittleEndian.PutUint32(scales[b*nf4ScaleBytes:], math.Float32bits(scale))
			}
		})
	}
	threads.Wait()
}

func quantizeBlock(codes *[nf4Block / 2]byte, values *[nf4Block]float32) (scale float32) {
	scale = largestMagnitude(values)
	reciprocal := 1 / max(scale, smallestDivisor)
	for i := range codes {
		codes[i] = nearestCode(values[2*i]*reciprocal) | nearestCode(values[2*i+1]*reciprocal)<<4
	}
	return scale
}

// largestMagnitude compares bits, which needs no branches and puts NaN above all numbers.
func largestMagnitude(values *[nf4Block]float32) float32 {
	var even, odd uint32
	for i := range nf4Block / 2 {
		even = max(even, math.Float32bits(values[2*i])<<1)
		odd = max(odd, math.Float32bits(values[2*i+1])<<1)
	}
	return math.Float32frombits(max(even, odd) >> 1)
}

// A cell is the fp32 numbers that differ only in their last cellBits bits. From -1 to 1 a cell is at most 1/16
// wide, so the code changes at most once in it, and a lookup and a comparison replace a search.
const cellBits = 20

type cell struct {
	bound float32 // above it, the code is one more
	code  byte
}

var cells = tabulateCells()

func nearestCode(x float32) byte {
	c := &cells[math.Float32bits(x)>>cellBits]
	var above byte
	if x > c.bound {
		above = 1
	}
	return c.code + above
}

func tabulateCells() (table [1 << (32 - cellBits)]cell) {
	levels := kernels.NF4.Levels()
	for i := range table {
		first := uint32(i) << cellBits
		lowest := min(math.Float32frombits(first), math.Float32frombits(first+1<<cellBits-1))
		table[i] = cell{bound: float32(math.Inf(1)), code: 15}
		for code := range byte(15) {
			if halfway := (levels[code] + levels[code+1]) / 2; lowest <= halfway {
				table[i] = cell{bound: halfway, code: code}
				break
			}
		}
	}
	return table
}
