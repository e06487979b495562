package model

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

	"lockstep/internal/packing"
	"lockstep/kernels"
)

// RandomWeights returns a Source that makes up any tensor from the seed and the tensor's name, for
// tests and benchmarks at the shapes of real models. Matrices have a deviation of 1/sqrt(cols), which
// keeps activations and logits near unit size; norm weights are near 1 and biases near 0.
func RandomWeights(seed uint64) Source { return randomSource(seed) }

type randomSource uint64

const (
	randomPoolBytes = 1 << 18
	randomRunBytes  = 128
)

// streamFor returns the generator of a tensor, and the levels of its values.
func (seed randomSource) streamFor(name string, cols int) (*rand.PCG, quantiles) {
	mean, deviation := 0.0, 1/math.Sqrt(float64(cols))
	switch {
	case strings.HasSuffix(name, "norm.weight"):
		mean, deviation = 1, 0.05
	case strings.HasSuffix(name, ".bias"):
		deviation = 0.05
	}
	key := sha256.Sum256(fmt.Appendf(nil, "%d %s", seed, name))
	return rand.NewPCG(binary.LittleEndian.Uint64(key[:]), binary.LittleEndian.Uint64(key[8:])), normalQuantiles(mean, deviation)
}

func (seed randomSource) Read(name string, rows, cols int, use func(firstRow int, bf16 []byte)) error {
	random, levels := seed.streamFor(name, cols)
	if size := 2 * rows * cols; size <= randomPoolBytes {
		use(0, levels.draw(random, size))
		return nil
	}

	// A large model has billions of values, and copying runs of them is much faster than drawing each.
	pool := levels.draw(random, randomPoolBytes+randomRunBytes)
	step := min(rowsPerPiece(cols), rows)
	piece := make([]byte, 2*step*cols)
	for first := 0; first < rows; first += step {
		piece = piece[:2*min(step, rows-first)*cols]
		for i := 0; i < len(piece); i += randomRunBytes {
			start := random.Uint64() % randomPoolBytes &^ 1
			copy(piece[i:], pool[start:start+randomRunBytes])
		}
		use(first, piece)
	}
	return nil
}

// The counterparts of randomPoolBytes and randomRunBytes for packed matrices, in blocks.
const (
	randomPoolBlocks = 1 << 10
	randomRunBlocks  = 4
)

func (seed randomSource) ReadPacked(name string, f kernels.Format, rows, cols int, use func(firstRow int, codes, scales []byte)) error {
	random, levels := seed.streamFor(name, cols)
	draw := func(count int) (codes, scales []byte) {
		codes, scales = sizePacked(nil, nil, f, count)
		if f == kernels.MXFP4 {
			drawMXFP4(codes, scales, random, cols)
		} else {
			packing.QuantizeNF4(codes, scales, widen(levels.draw(random, 2*count)))
		}
		return codes, scales
	}
	if 2*rows*cols <= randomPoolBytes {
		codes, scales := draw(rows * cols)
		use(0, codes, scales)
		return nil
	}

	poolCodes, poolScales := draw((randomPoolBlocks + randomRunBlocks) * f.Block())
	codeBytes, scaleBytes := f.Block()/2, f.ScaleBytes()
	var codes, scales []byte
	for first, step := 0, rowsPerPiece(cols); first < rows; first += step {
		codes, scales = sizePacked(codes, scales, f, min(step, rows-first)*cols)
		for block := 0; block*codeBytes < len(codes); block += randomRunBlocks {
			start := int(random.Uint64() % randomPoolBlocks)
			copy(codes[block*codeBytes:], poolCodes[start*codeBytes:][:randomRunBlocks*codeBytes])
			copy(scales[block*scaleBytes:], poolScales[start*scaleBytes:][:randomRunBlocks*scaleBytes])
		}
		use(first, codes, scales)
	}
	return nil
}

// drawMXFP4 draws all codes alike, and each scale from the two on either side of a deviation of 1/sqrt(cols).
func drawMXFP4(codes, scales []byte, random *rand.PCG, cols int) {
	const levelDeviation, scaleOfOne = 2.93, 127
	lower := byte(scaleOfOne - math.Log2(levelDeviation*math.Sqrt(float64(cols))))
	for i := 0; i < len(codes); i += 8 {
		binary.LittleEndian.PutUint64(codes[i:], random.Uint64())
	}
	for i := range scales {
		scales[i] = lower + byte(random.Uint64()&1)
	}
}

// quantiles holds the bits of bf16 values that are equally likely.
type quantiles [256]uint64

// draw returns size bytes of independent values.
func (q *quantiles) draw(random *rand.PCG, size int) []byte {
	values := make([]byte, 0, kernels.RoundUp(size, 16))
	for len(values) < size {
		bits := random.Uint64()
		values = binary.LittleEndian.AppendUint64(values, q.pickFour(bits))
		values = binary.LittleEndian.AppendUint64(values, q.pickFour(bits>>32))
	}
	return values[:size]
}

// pickFour returns, side by side, the values that the low four bytes of bits select.
func (q *quantiles) pickFour(bits uint64) uint64 {
	return q[byte(bits)] | q[byte(bits>>8)]<<16 | q[byte(bits>>16)]<<32 | q[byte(bits>>24)]<<48
}

func normalQuantiles(mean, deviation float64) (levels quantiles) {
	for i := range levels {
		z := math.Sqrt2 * math.Erfinv((float64(i)+0.5)/128-1)
		levels[i] = uint64(kernels.ToBF16(float32(mean + deviation*z)))
	}
	return levels
}
