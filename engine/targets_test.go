package engine

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/diff/fd"
)

// shifted is d as Tinker's clients send it: without its last token, and with a target at every position.
func shifted(d Datum) Datum {
	s := Datum{Tokens: d.Tokens[:len(d.Tokens)-1], Temperature: d.Temperature}
	for position, token := range d.Tokens[1:] {
		s.Targets = append(s.Targets, Target{position, token})
	}
	return s
}

// everyToken asks for the whole vocabulary at each position.
func everyToken(tokens []int32) Datum {
	d := Datum{Tokens: tokens}
	for position := range tokens {
		for token := range int32(tinyConfig().Vocab) {
			d.Targets = append(d.Targets, Target{position, token})
		}
	}
	return d
}

func TestTargetsThatFollowTheSequenceEqualAMask(t *testing.T) {
	trainer := newTrainer(t, startTiny(t, openDevice(t), nil))
	var masked, explicit []Datum
	for _, d := range branchingData() {
		masked, explicit = append(masked, Datum{Tokens: d.Tokens}), append(explicit, shifted(d))
	}
	want, wantGradient := gradientOf(t, trainer, masked, weightedSum)
	got, gradient := gradientOf(t, trainer, explicit, weightedSum)
	assertSameBits(t, "logprobs", slices.Concat(got.Logprobs...), slices.Concat(want.Logprobs...))
	assertSameBits(t, "gradient", gradient, wantGradient)
}

func TestManyTargetsOnARowEqualOneAtATime(t *testing.T) {
	e := startTiny(t, openDevice(t), func(p *MemoryPlan) { p.LogitRows = 7 })
	trainer := newTrainer(t, e)
	tokens := randomTokens(1, 20)
	crowded := []Datum{{Tokens: tokens}, {Tokens: tokens, Temperature: 0.5}}
	var single []Datum
	for i := range crowded {
		for j, token := range randomTokens(uint64(i), 60) {
			crowded[i].Targets = append(crowded[i].Targets, Target{j * 7 % len(tokens), token % 5}) // with repeats
			single = append(single, Datum{Tokens: tokens, Temperature: crowded[i].Temperature, Targets: crowded[i].Targets[j:][:1]})
		}
	}
	got, gradient := gradientOf(t, trainer, crowded, SumTokens(func(datum, target int, logp float64) (float64, float64) {
		return CrossEntropy(logp, math.Sin(float64(60*datum+target)))
	}))
	want, wantGradient := gradientOf(t, trainer, single, SumTokens(func(datum, _ int, logp float64) (float64, float64) {
		return CrossEntropy(logp, math.Sin(float64(datum)))
	}))
	assertSameBits(t, "logprobs", slices.Concat(got.Logprobs...), slices.Concat(want.Logprobs...))
	assertGradientNear(t, gradient, wantGradient, gradientTolerance(e.memory.Device.DType))
}

func TestAWholeContextOfTargetsFitsTheLeastWorkspace(t *testing.T) {
	e := startWithHead(t, openDevice(t), func(p *MemoryPlan) {
		p.Context, p.BatchRows, p.MaxRows, p.Sequences, p.Pages, p.prefillRows = 128, 128, 128, 1, 3, 1
		p.Workspace = p.leastWorkspace(tinyConfig())
	})
	d := everyToken(randomTokens(1, 128))
	trainer := must(e.NewTrainer(t.Context(), headAdapter(t, e, 32, 1)))(t)
	result := must(trainer.ForwardBackward(t.Context(), []Datum{d, shifted(Datum{Tokens: randomTokens(1, 129)}), d}, weightedSum))(t)
	assertSameBits(t, "the same datum", result.Logprobs[2], result.Logprobs[0])
	for row := range slices.Chunk(result.Logprobs[0], tinyConfig().Vocab) {
		total := 0.0
		for _, logp := range row {
			total += math.Exp(float64(logp))
		}
		if !(math.Abs(total-1) < 1e-5) {
			t.Fatalf("a position's probabilities add up to %v", total)
		}
	}
}

func TestTopIsTheLargestScores(t *testing.T) {
	e := startWithHead(t, openDevice(t), func(p *MemoryPlan) { p.Context, p.MaxRows, p.BatchRows, p.LogitRows = 200, 200, 200, 7 })
	snapshot := must(e.NewSnapshot(t.Context(), headAdapter(t, e, 16, 1)))(t)
	all := everyToken(randomTokens(1, 30))
	all.Temperature = 0.7
	scores := slices.Collect(slices.Chunk(must(e.Score(t.Context(), snapshot, []Datum{all}))(t)[0], tinyConfig().Vocab))
	d := Datum{Tokens: all.Tokens, Temperature: 0.7, Targets: []Target{{29, 1}, {29, 2}}}
	for position := range all.Tokens {
		d.Targets = append(d.Targets, Target{Position: position})
	}
	for _, k := range []int{1, 5, 1000} {
		top := must(e.Top(t.Context(), snapshot, d, k))(t)
		for i, target := range d.Targets {
			var want []Alternative
			for token, logp := range scores[target.Position] {
				want = append(want, Alternative{int32(token), logp})
			}
			slices.SortStableFunc(want, func(a, b Alternative) int { return cmp.Compare(b.Logprob, a.Logprob) })
			if want = want[:min(k, len(want))]; !slices.Equal(top[i], want) {
				t.Fatalf("the top %d at position %d are %v, want %v", k, target.Position, top[i], want)
			}
		}
	}
}

func TestLargestPrefersLowTokensAndAvoidsNaN(t *testing.T) {
	if got := largest([]float32{float32(math.NaN()), 1, 3, 1, 3, 1}, 4); !slices.Equal(got, []int32{2, 4, 1, 3}) {
		t.Errorf("got %v", got)
	}
}

func TestBadTargetsAreRefused(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	for want, targets := range map[string][]Target{
		"position -1": {{-1, 0}},
		"position 3":  {{0, 0}, {3, 0}},
		"token 97":    {{0, 97}},
		"token -1":    {{0, -1}},
		fmt.Sprint("limit is ", e.memory.MaxRows): make([]Target, e.memory.MaxRows+1),
	} {
		d := Datum{Tokens: []int32{1, 2, 3}, Targets: targets}
		_, scoreErr := e.Score(t.Context(), nil, []Datum{d})
		_, topErr := e.Top(t.Context(), nil, d, 1)
		for _, err := range []error{scoreErr, topErr} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got error %v, want one with %q", err, want)
			}
		}
	}
	if _, err := e.Top(t.Context(), nil, Datum{Tokens: []int32{1, 2}}, 0); err == nil {
		t.Error("Top accepted a k of 0")
	}
	if got := must(e.Score(t.Context(), nil, []Datum{{Tokens: []int32{1, 2}, Targets: []Target{}}}))(t); len(got[0]) != 0 {
		t.Errorf("no targets gave %v", got)
	}
}

func TestDRO(t *testing.T) {
	loss, dlogp := DRO(-1, -3, 0.5, 0.25)
	slope := fd.Derivative(func(logp float64) float64 {
		loss, _ := DRO(logp, -3, 0.5, 0.25)
		return loss
	}, -1.5, &fd.Settings{Formula: fd.Central})
	if _, derivative := DRO(-1.5, -3, 0.5, 0.25); loss != 1 || dlogp != 0 || !(math.Abs(derivative-slope) < 1e-8) {
		t.Errorf("got %v and %v, want 1 and 0; the derivative is %v and the slope %v", loss, dlogp, derivative, slope)
	}
}
