package bench

import (
	"maps"
	"math"
	"slices"

	"lockstep/kernels"
	"lockstep/model"
)

// Shapes returns the names of the model shapes that need no files.
func Shapes() []string { return slices.Sorted(maps.Keys(shapes())) }

func shapes() map[string]model.Config {
	large := kernels.Heads{Query: 32, KV: 8, Dim: 128}
	return map[string]model.Config{
		"tiny": qwen3(model.Config{Layers: 2, Hidden: 128, FFN: 256, Vocab: 32, Heads: kernels.Heads{Query: 2, KV: 1, Dim: 64}}),
		"smollm2-135m": {
			Family: "llama", Layers: 30, Hidden: 576, FFN: 1536, Vocab: 49152, MaxPositions: 8192, Tied: true,
			Heads: kernels.Heads{Query: 9, KV: 3, Dim: 64}, Eps: 1e-5, RopeFrequencies: frequencies(1e5, 64),
		},
		"qwen3-0.6b": qwen3(model.Config{
			Layers: 28, Hidden: 1024, FFN: 3072, Vocab: 151936, Heads: kernels.Heads{Query: 16, KV: 8, Dim: 128}, Tied: true,
		}),
		"qwen3-4b": qwen3(model.Config{Layers: 36, Hidden: 2560, FFN: 9728, Vocab: 151936, Heads: large, Tied: true}),
		"qwen3-8b": qwen3(model.Config{Layers: 36, Hidden: 4096, FFN: 12288, Vocab: 151936, Heads: large}),
	}
}

// qwen3 fills in what all sizes of the family share.
func qwen3(c model.Config) model.Config {
	c.Family = "qwen3"
	c.MaxPositions = 40960
	c.Eps = 1e-6
	c.QKNorm = true
	c.RopeFrequencies = frequencies(1e6, c.Heads.Dim)
	return c
}

func frequencies(theta float64, dim int) []float32 {
	values := make([]float32, dim/2)
	for i := range values {
		values[i] = float32(math.Pow(theta, -2*float64(i)/float64(dim)))
	}
	return values
}
