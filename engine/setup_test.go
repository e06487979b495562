package engine

import (
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"lockstep/kernels"
	"lockstep/kernels/cpu"
	"lockstep/kernels/cuda"
	"lockstep/lora"
	"lockstep/model"
)

// openDevice returns the CPU, or a GPU if LOCKSTEP_TEST_DEVICE is "cuda".
func openDevice(t testing.TB) kernels.Backend {
	t.Helper()
	open := func() (kernels.Backend, error) { return cpu.Open(cpu.Options{}) }
	if os.Getenv("LOCKSTEP_TEST_DEVICE") == "cuda" {
		open = func() (kernels.Backend, error) { return cuda.Open(0) }
	}
	return closeAfter(t, must(open())(t))
}

func closeAfter(t testing.TB, device kernels.Backend) kernels.Backend {
	t.Cleanup(func() { check(t, device.Close()) })
	return device
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must wraps a call that returns a value and an error: must(f())(t).
func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func tinyConfig() model.Config {
	c := model.Config{
		Family: "qwen3", Layers: 3, Hidden: 48, FFN: 72, Vocab: 97, MaxPositions: 1 << 15,
		Heads: kernels.Heads{Query: 2, KV: 1, Dim: 64}, Eps: 1e-6, QKNorm: true, QKVBias: true,
	}
	for i := range c.Heads.Dim / 2 {
		c.RopeFrequencies = append(c.RopeFrequencies, float32(math.Pow(10000, -float64(i)/32)))
	}
	return c
}

// variants returns tiny models that between them have every other kind of layer and format.
func variants() map[string]model.Config {
	// The dense MLP is wider than a row's experts here, and narrower in the next.
	sparse := tinyConfig()
	sparse.Family, sparse.Mixture, sparse.ExpertFFN, sparse.DenseLayers = "qwen3_moe", kernels.Mixture{Experts: 11, Active: 4}, 16, []int{1}

	nf4 := sparse
	nf4.Mixture, nf4.NormaliseRoutes, nf4.DenseLayers = kernels.Mixture{Experts: 5, Active: 2}, true, []int{0}
	nf4.Hidden, nf4.FFN, nf4.ExpertFFN, nf4.Format, nf4.ExpertFormat = 64, 64, 64, kernels.NF4, kernels.NF4

	oss := nf4
	oss.Family, oss.QKNorm, oss.OutBias, oss.MLPBias = "gpt_oss", false, true, true
	oss.FFN, oss.DenseLayers, oss.ExpertFFN, oss.Format, oss.ExpertFormat = 0, nil, 32, kernels.Plain, kernels.MXFP4
	oss.Windows, oss.Sinks, oss.RopeScale, oss.GateLimit, oss.GateSharpness = []int{20, 0, 65}, true, 1.35, 1, 1.702

	return map[string]model.Config{"sparse": sparse, "nf4": nf4, "gpt-oss": oss}
}

// forEachModel runs test on tinyConfig and on its variants.
func forEachModel(t *testing.T, test func(*testing.T, model.Config)) {
	t.Run("dense", func(t *testing.T) { test(t, tinyConfig()) })
	forEachVariant(t, test)
}

func forEachVariant(t *testing.T, test func(*testing.T, model.Config)) {
	for name, config := range variants() {
		t.Run(name, func(t *testing.T) { test(t, config) })
	}
}

// startTiny is startModel for tinyConfig.
func startTiny(t testing.TB, device kernels.Backend, adjust func(*MemoryPlan)) *Engine {
	t.Helper()
	return startModel(t, device, tinyConfig(), adjust)
}

// startModel starts an engine on random weights. adjust, if any, changes its memory plan first.
func startModel(t testing.TB, device kernels.Backend, config model.Config, adjust func(*MemoryPlan)) *Engine {
	t.Helper()
	limits := Limits{Context: 1024, Sequences: 32, Snapshots: 8, Memory: 1 << 30}
	memory := must(PlanMemory(device, config, limits))(t)
	if adjust != nil {
		adjust(&memory)
	}
	e := must(start(device, config, model.RandomWeights(1), memory))(t)
	t.Cleanup(e.Close)
	return e
}

// someTargets selects a part of the attention's matmuls and of the MLP's.
func someTargets(e *Engine) []string {
	if e.config.Mixture.Experts > 0 {
		return []string{"v_proj", "down_proj"}
	}
	return []string{"v_proj", "up_proj"}
}

// randomAdapter returns an adapter whose B is not zero, so that it changes the model.
func randomAdapter(t testing.TB, e *Engine, config lora.Config) *lora.Weights {
	t.Helper()
	config.Alpha = float64(config.Rank)
	w := must(lora.New(e.Sites(), config))(t)
	random := rand.New(rand.NewPCG(config.Seed, 1))
	for i := range w.Values {
		w.Values[i] = float32(random.NormFloat64()) / 16
	}
	return w
}

func newSnapshot(t testing.TB, e *Engine, config lora.Config) *lora.Snapshot {
	t.Helper()
	return must(e.NewSnapshot(t.Context(), randomAdapter(t, e, config)))(t)
}

func newTrainer(t testing.TB, e *Engine) *Trainer {
	t.Helper()
	return must(e.NewTrainer(t.Context(), randomAdapter(t, e, lora.Config{Rank: 16})))(t)
}

func randomTokens(seed uint64, count int) []int32 {
	random := rand.New(rand.NewPCG(seed, 2))
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = random.Int32N(int32(tinyConfig().Vocab))
	}
	return tokens
}

// continuation returns the datum whose targets are the tokens after the prompt.
func continuation(prompt, tokens []int32) Datum {
	mask := slices.Concat(make([]bool, len(prompt)), slices.Repeat([]bool{true}, len(tokens)))
	return Datum{Tokens: slices.Concat(prompt, tokens), Mask: mask}
}

func dataOf(r Request, completions []Completion) []Datum {
	var data []Datum
	for _, c := range completions {
		d := continuation(r.Prompt, c.Tokens)
		d.Temperature = r.Temperature
		data = append(data, d)
	}
	return data
}

// weightedSum is a loss whose derivative differs from token to token and from datum to datum.
func weightedSum(datum int, dlogp, logp []float32) float64 {
	loss := 0.0
	for i := range logp {
		dlogp[i] = float32(math.Sin(float64(7*datum + i + 1)))
		loss += float64(dlogp[i]) * float64(logp[i])
	}
	return loss
}

func assertSameBits(t testing.TB, what string, got, want []float32) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s: got %d values, want %d, and at least one", what, len(got), len(want))
	}
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) || math.IsNaN(float64(got[i])) {
			t.Fatalf("%s: value %d is %v, want %v", what, i, got[i], want[i])
		}
	}
}

// relativeDistance returns |got - want| / |want|, which is NaN if either is not finite or want is zero.
func relativeDistance(got, want []float32) float64 {
	var distance, norm float64
	for i := range want {
		distance += math.Pow(float64(got[i])-float64(want[i]), 2)
		norm += math.Pow(float64(want[i]), 2)
	}
	if norm == 0 {
		return math.NaN()
	}
	return math.Sqrt(distance / norm)
}

// gradientTolerance is the relative distance that rounding in a few layers of dtype explains.
func gradientTolerance(dtype kernels.DType) float64 {
	if dtype == kernels.BF16 {
		return 8.0 / 256 // 8 units in the last of 8 bits
	}
	return 1e-4
}

// gradientOf returns the gradient that data causes, and clears it.
func gradientOf(t testing.TB, trainer *Trainer, data []Datum, loss Loss) (Result, []float32) {
	t.Helper()
	result := must(trainer.ForwardBackward(t.Context(), data, loss))(t)
	gradient := must(trainer.Gradient(t.Context()))(t)
	must(trainer.OptimStep(t.Context(), AdamW{Eps: 1e-8}))(t) // at a learning rate of 0
	return result, gradient.Values
}
