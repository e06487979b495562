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

	step := min(rowsPerPiece(cols), rows)
	piece := make([]byte, kernels.RoundUp(2*step*cols, 16))
	for first := 0; first < rows; first += step {
		size := 2 * min(step, rows-first) * cols
		// Each random byte picks a level, since a large model has billions of values.
		for i := 0; i < size; i += 16 {
			bits := random.Uint64()
			binary.LittleEndian.PutUint64(piece[i:], levels.pickFour(bits))
			binary.LittleEndian.PutUint64(piece[i+8:], levels.pickFour(bits>>32))
		}
		use(first, piece[:size])
	}
	return nil
}

// quantiles holds the bits of bf16 values that are equally likely.
type quantiles [256]uint64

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
