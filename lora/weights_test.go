package lora

import (
	"math"
	"slices"
	"testing"
)

func TestNewStartsAsPEFTDoes(t *testing.T) {
	w, err := New([]Site{{{Name: "wide", In: 4096, Out: 64}}}, Config{Rank: 5, Alpha: 10})
	noError(t, err)
	a, _ := w.Factors("wide")
	const bound = 1.0 / 64
	var sum, squares float64
	for _, value := range a {
		sum += float64(value / bound)
		squares += float64(value / bound * value / bound)
	}
	mean, variance := sum/float64(len(a)), squares/float64(len(a))
	if math.Abs(mean) > 0.02 || math.Abs(variance-1.0/3) > 0.01 || slices.Min(a) < -bound || slices.Max(a) > bound {
		t.Errorf("A is not uniform within its bound: mean %v, variance %v", mean, variance)
	}
	if slices.ContainsFunc(w.Values[len(a):], func(value float32) bool { return value != 0 }) {
		t.Error("B or the padding is not zero")
	}
}

func TestInitialValuesDependOnSeedAndNameOnly(t *testing.T) {
	initial := func(name string, seed uint64, targets ...string) []float32 {
		w, err := New(fixtureSites("qwen3"), Config{Rank: 4, Alpha: 4, Seed: seed, Targets: targets})
		noError(t, err)
		a, _ := w.Factors("model.layers.1.self_attn." + name)
		return a
	}
	a := initial("v_proj", 7)
	if !slices.Equal(a, initial("v_proj", 7, "v_proj")) {
		t.Error("the other targets changed the values")
	}
	if slices.Equal(a, initial("v_proj", 8)) || slices.Equal(a, initial("k_proj", 7)) {
		t.Error("another seed or projection has the same values")
	}
	// Recorded from this code: a seed must mean the same on every platform and in every release.
	if want := []float32{-0.053340644, 0.11255321, 0.10103971}; !slices.Equal(a[:3], want) {
		t.Errorf("seed 7 starts with %v, not %v", a[:3], want)
	}
}

func TestBadConfigsAreExplained(t *testing.T) {
	for _, c := range []struct {
		config Config
		want   string
	}{
		{Config{Alpha: 1}, "rank must be at least 1"},
		{Config{Rank: 1 << 24, Alpha: 1}, "lower the rank"},
		{Config{Rank: math.MaxInt, Alpha: 1}, "lower the rank"},
		{Config{Rank: 8}, "alpha"},
		{Config{Rank: 8, Alpha: math.NaN()}, "alpha"},
		{Config{Rank: 8, Alpha: 1e300}, "alpha"},
		{Config{Rank: 8, Alpha: 8, Targets: []string{"q_proj", "proj"}}, `"proj" is not a projection`},
		{Config{Rank: 8, Alpha: 8, Targets: []string{"lm_head"}}, "choose from q_proj, k_proj"},
	} {
		_, err := New(fixtureSites("qwen3"), c.config)
		errorSays(t, err, c.want)
	}
}
