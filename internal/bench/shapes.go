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
		"qwen3-30b-a3b": qwen3(model.Config{
			Layers: 48, Hidden: 2048, Vocab: 151936, Heads: kernels.Heads{Query: 32, KV: 4, Dim: 128},
			Mixture: kernels.Mixture{Experts: 128, Active: 8}, ExpertFFN: 768, NormaliseRoutes: true,
		}),
		"tiny-moe": gptOSS(32, model.Config{
			Layers: 2, Hidden: 128, Vocab: 32, Heads: kernels.Heads{Query: 2, KV: 1, Dim: 64},
			Mixture: kernels.Mixture{Experts: 6, Active: 2}, ExpertFFN: 96,
		}),
		"gpt-oss-20b": gptOSS(128, model.Config{
			Layers: 24, Hidden: 2880, Vocab: 201088, Heads: kernels.Heads{Query: 64, KV: 8, Dim: 64},
			Mixture: kernels.Mixture{Experts: 32, Active: 4}, ExpertFFN: 2880,
		}),
	}
}

// qwen3 fills in what all sizes of the family share.
func qwen3(c model.Config) model.Config {
	c.Family = "qwen3"
	if c.Mixture.Experts > 0 {
		c.Family = "qwen3_moe"
	}
	c.MaxPositions = 40960
	c.Eps = 1e-6
	c.QKNorm = true
	c.RopeFrequencies = frequencies(1e6, c.Heads.Dim)
	return c
}

// gptOSS fills in what all sizes of the family share, but for YaRN, which costs nothing.
func gptOSS(window int, c model.Config) model.Config {
	c.Family = "gpt_oss"
	c.MaxPositions = 131072
	c.Eps = 1e-5
	c.QKVBias, c.OutBias, c.MLPBias = true, true, true
	c.Windows, c.Sinks = slices.Repeat([]int{window, 0}, c.Layers/2), true
	c.NormaliseRoutes, c.GateLimit, c.GateSharpness = true, 7, 1.702
	c.ExpertFormat = kernels.MXFP4
	c.RopeFrequencies = frequencies(150000, c.Heads.Dim)
	return c
}

func frequencies(theta float64, dim int) []float32 {
	values := make([]float32, dim/2)
	for i := range values {
		values[i] = float32(math.Pow(theta, -2*float64(i)/float64(dim)))
	}
	return values
}
