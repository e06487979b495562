package model

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"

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

func (seed randomSource) Read(name string, rows, cols int, use func(firstRow int, bf16 []byte)) error {
	mean, deviation := 0.0, 1/math.Sqrt(float64(cols))
	switch {
	case strings.HasSuffix(name, "norm.weight"):
		mean, deviation = 1, 0.05
	case strings.HasSuffix(name, ".bias"):
		deviation = 0.05
	}
	levels := normalQuantiles(mean, deviation)
	key := sha256.Sum256(fmt.Appendf(nil, "%d %s", seed, name))
	random := rand.NewPCG(binary.LittleEndian.Uint64(key[:]), binary.LittleEndian.Uint64(key[8:]))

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
