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
	values := make([]uint16, kernels.RoundUp(step*cols, 8))
	for first := 0; first < rows; first += step {
		count := min(step, rows-first) * cols
		// Each random byte picks a level, since a large model has billions of values.
		for i := 0; i < count; i += 8 {
			bits := random.Uint64()
			*(*[8]uint16)(values[i:]) = [8]uint16{
				levels[byte(bits)], levels[byte(bits>>8)], levels[byte(bits>>16)], levels[byte(bits>>24)],
				levels[byte(bits>>32)], levels[byte(bits>>40)], levels[byte(bits>>48)], levels[byte(bits>>56)],
			}
		}
		use(first, kernels.Bytes(values[:count]))
	}
	return nil
}

// normalQuantiles returns bf16 values that together have a normal distribution.
func normalQuantiles(mean, deviation float64) (levels [256]uint16) {
	for i := range levels {
		z := math.Sqrt2 * math.Erfinv((float64(i)+0.5)/128-1)
		levels[i] = kernels.ToBF16(float32(mean + deviation*z))
	}
	return levels
}
