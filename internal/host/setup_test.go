package host

import (
	"math"
	"math/rand/v2"
	"testing"

	"lockstep/engine"
	"lockstep/kernels"
	"lockstep/kernels/cpu"
	"lockstep/lora"
	"lockstep/model"
)

const vocab = 97

var adamW = engine.AdamW{LearningRate: 0.01, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8}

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

// startEngine starts a tiny model with room for so many trainers and snapshots of rank 32.
func startEngine(t testing.TB, trainers, snapshots int) *engine.Engine {
	config := model.Config{
		Family: "qwen3", Layers: 2, Hidden: 48, FFN: 72, Vocab: vocab, MaxPositions: 256,
		Heads: kernels.Heads{Query: 2, KV: 1, Dim: 64}, Eps: 1e-6, QKNorm: true,
	}
	for i := range config.Heads.Dim / 2 {
		config.RopeFrequencies = append(config.RopeFrequencies, float32(math.Pow(10000, -float64(i)/32)))
	}
	device := must(cpu.Open(cpu.Options{Threads: 1}))(t)
	t.Cleanup(func() { check(t, device.Close()) })
	limits := engine.Limits{Memory: 1 << 30, Sequences: 16, StepTokens: 512, Head: true, Trainers: trainers, Snapshots: snapshots}
	e := must(engine.New(device, config, model.RandomWeights(1), limits))(t)
	t.Cleanup(e.Close)
	return e
}

func startHost(t testing.TB, e *engine.Engine, o Options) *Host {
	h := New(e, o)
	t.Cleanup(h.Close)
	return h
}

// randomAdapter adapts every projection, and its B is not zero.
func randomAdapter(t testing.TB, e *engine.Engine, rank int, seed uint64) *lora.Weights {
	w := must(lora.New(e.Sites(), lora.Config{Rank: rank, Alpha: 8, Targets: lora.AllTargets(e.Sites())}))(t)
	random := rand.New(rand.NewPCG(seed, 1))
	for i := range w.Values {
		w.Values[i] = float32(random.NormFloat64()) / 16
	}
	return w
}

func randomTokens(random *rand.Rand, count int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = random.Int32N(vocab)
	}
	return tokens
}

func someData() []engine.Datum { return []engine.Datum{{Tokens: []int32{1, 2, 3, 4, 5}}} }

func likelihood(_ int, dlogp, logp []float32) (loss float64) {
	for i := range logp {
		dlogp[i] = -1
		loss -= float64(logp[i])
	}
	return loss
}

func assertEmpty(t testing.TB, h *Host) {
	t.Helper()
	s := h.Stats()
	if want := (Stats{DeviceLimit: s.DeviceLimit, MemoryLimit: s.MemoryLimit, Uploads: s.Uploads, Evictions: s.Evictions}); s != want {
		t.Errorf("the host still holds something: %+v", s)
	}
}
