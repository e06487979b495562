package engine

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

var seeds = flag.Uint64("seeds", 20, "random cases for each property that runs a model")

// smallContext keeps random cases quick, and still has sequences of several pages.
const smallContext = 192

// forEachSeed runs a property as one subtest per seed, so that -run repeats a failure.
func forEachSeed(t *testing.T, property func(*testing.T, *rand.Rand)) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { property(t, rand.New(rand.NewPCG(seed, 3))) })
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// lengthUpTo favours the extremes and the edges of pages.
func lengthUpTo(random *rand.Rand, most int) int {
	return min(most, oneOf(random, 0, 1, 63, 64, 65, 128, most, random.IntN(most+1), random.IntN(most+1), random.IntN(9)))
}

// relativeOf returns at most so many tokens: a prefix of earlier, and then new ones.
func relativeOf(random *rand.Rand, earlier []int32, most int) []int32 {
	shared := lengthUpTo(random, min(len(earlier), most))
	return slices.Concat(earlier[:shared], randomTokens(random.Uint64(), lengthUpTo(random, most-shared)))
}

// randomData has twins, prefixes and branches, with any masks and mixed temperatures.
func randomData(random *rand.Rand) []Datum {
	data := []Datum{{Tokens: randomTokens(random.Uint64(), 2+lengthUpTo(random, smallContext-2))}}
	for range random.IntN(12) {
		d := Datum{Tokens: relativeOf(random, oneOf(random, data...).Tokens, smallContext), Temperature: oneOf[float32](random, 0, 1, 0.6)}
		if share := oneOf(random, 0, 0.05, 0.5, 1); share < 1 {
			d.Mask = make([]bool, len(d.Tokens))
			for i := 1; i < len(d.Mask); i++ {
				d.Mask[i] = random.Float64() < share
			}
		}
		data = append(data, d)
	}
	random.Shuffle(len(data), func(i, j int) { data[i], data[j] = data[j], data[i] })
	return data
}

func targetsOf(d Datum) int {
	if d.Mask == nil {
		return max(len(d.Tokens)-1, 0)
	}
	return len(slices.DeleteFunc(slices.Clone(d.Mask), func(target bool) bool { return !target }))
}

// trainFlat gives each datum a call of its own, and returns the logprobs and the summed gradient.
func trainFlat(t *testing.T, trainer *Trainer, data []Datum) (logprobs [][]float32, gradient []float32) {
	for i := range data {
		loss := func(_ int, dlogp, logp []float32) float64 { return weightedSum(i, dlogp, logp) }
		logprobs = append(logprobs, must(trainer.ForwardBackward(t.Context(), data[i:i+1], loss))(t).Logprobs[0])
	}
	_, gradient = gradientOf(t, trainer, nil, weightedSum)
	return logprobs, gradient
}

func TestAnyForestUnderAnyPackingAgreesWithFlatSequences(t *testing.T) {
	flat := newTrainer(t, startTiny(t, openDevice(t), nil))
	forEachSeed(t, func(t *testing.T, random *rand.Rand) {
		e := startTiny(t, openDevice(t), func(p *MemoryPlan) {
			p.Context, p.MaxRows = smallContext, smallContext+lengthUpTo(random, 600)
			p.BatchRows, p.LogitRows = 1+lengthUpTo(random, p.MaxRows-1), 1+lengthUpTo(random, 100)
		})
		data := randomData(random)
		losses := make([]int, len(data))
		got, gradient := gradientOf(t, newTrainer(t, e), data, func(datum int, dlogp, logp []float32) float64 {
			losses[datum]++
			return weightedSum(datum, dlogp, logp)
		})
		want, wantGradient := trainFlat(t, flat, data)
		for i, d := range data {
			if targets := targetsOf(d); len(got.Logprobs[i]) != targets || losses[i] != min(targets, 1) {
				t.Fatalf("datum %d has %d targets, but got %d logprobs and %d losses", i, targets, len(got.Logprobs[i]), losses[i])
			}
		}
		assertSameBits(t, "logprobs", slices.Concat(got.Logprobs...), slices.Concat(want...))
		assertGradientNear(t, gradient, wantGradient, gradientTolerance(e.memory.Device.DType))
	})
}
