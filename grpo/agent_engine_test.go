package grpo_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"lockstep"
	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/fixture"
	"lockstep/lora"
	"lockstep/model/chat"
)

// tiny is a real engine with a new adapter, and room for no more snapshots than it was asked for.
type tiny struct {
	grpo.Learner
	engine  *engine.Engine
	trainer *engine.Trainer
	format  *chat.Format
}

func newTiny(t *testing.T, snapshots int) tiny {
	t.Helper()
	return openTiny(t, fixture.LoadWithTokenizer(t, "qwen3").Model, snapshots)
}

func openTiny(t *testing.T, dir string, snapshots int) tiny {
	t.Helper()
	limits := engine.Limits{Context: 512, Rank: 8, Snapshots: snapshots, StepTokens: 4096}
	model, err := lockstep.Open(t.Context(), dir, lockstep.Options{Device: "cpu", Threads: 1, Limits: limits})
	check(t, err)
	t.Cleanup(func() { check(t, model.Close()) })
	format, err := model.Chat()
	check(t, err)
	weights, err := lora.New(model.Engine.Sites(), lora.Config{Rank: 8, Alpha: 16})
	check(t, err)
	trainer, err := model.Engine.NewTrainer(t.Context(), weights)
	check(t, err)
	return tiny{grpo.NewLearner(model.Engine, trainer), model.Engine, trainer, format}
}

func (m tiny) weights(t *testing.T) *lora.Weights {
	t.Helper()
	weights, err := m.trainer.Weights(t.Context())
	check(t, err)
	return weights
}

// chatter takes so many turns, calling between after each but the last. Its reward is its sample's number.
func chatter(turns int, between func(context.Context, *grpo.Attempt)) agentFunc {
	return func(ctx context.Context, a *grpo.Attempt) (grpo.Episode, error) {
		c := a.Converse(user("Guess the number."), nil)
		for turn := range turns {
			if turn > 0 {
				between(ctx, a)
				c.Add(user(fmt.Sprint("Not ", turn))...)
			}
			if _, err := c.Reply(ctx); err != nil {
				return grpo.Episode{}, err
			}
		}
		episode := c.End()
		episode.Total = float64(a.Sample)
		return episode, nil
	}
}

func shortTurns(steps int) grpo.Config {
	config := oneStep()
	config.MaxSteps, config.BatchSize, config.GroupSize, config.MaxTokens = steps, 2, 2, 6
	config.Optimizer.LearningRate = 1e-2
	return config
}

func TestEveryTokenHasTheLogprobOfTheSnapshotThatItNames(t *testing.T) {
	const steps, staleness = 6, 2
	m, config := newTiny(t, 2), shortTurns(steps)
	config.MaxStaleness, config.Minibatches = staleness, 2
	// A second turn waits for the first turns of the furthest batch that may be open, so those are as stale as can be.
	var firstTurns [steps + 1]atomic.Int32
	agent := chatter(2, func(ctx context.Context, a *grpo.Attempt) {
		firstTurns[a.Step].Add(1)
		for furthest := &firstTurns[min(a.Step+staleness, steps)]; int(furthest.Load()) < config.BatchSize*config.GroupSize && ctx.Err() == nil; {
			time.Sleep(time.Millisecond)
		}
	})
	versions := []*lora.Weights{m.weights(t)}
	var reports []grpo.Step
	check(t, grpo.Train(t.Context(), m, m.format, agent.problems(2), config, func(s grpo.Step) error {
		versions, reports = append(versions, m.weights(t)), append(reports, s)
		return nil
	}))

	score := func(version int32, s grpo.Sequence) []float32 {
		snapshot, err := m.engine.NewSnapshot(t.Context(), versions[version])
		check(t, err)
		defer snapshot.Release()
		logprobs, err := m.engine.Score(t.Context(), snapshot, []engine.Datum{{Tokens: s.Tokens}})
		check(t, err)
		return append([]float32{0}, logprobs[0]...)
	}
	for _, step := range reports {
		current := int32(step.Number - 1)
		if want := min(int(current), staleness); step.Staleness.Max != want || step.Reused != 0 || step.Number > 1 && step.Drift.HalfSquare == 0 {
			t.Errorf("step %d has the lags %+v, want up to %d; its drift is %+v", step.Number, step.Staleness, want, step.Drift)
		}
		if unmeasured := math.IsNaN(step.LogprobGap); step.LogprobGap > 0 || unmeasured && step.Number+staleness <= steps {
			t.Errorf("step %d has the gap %v", step.Number, step.LogprobGap)
		}
		for _, episode := range slices.Concat(step.Groups[0].Episodes, step.Groups[1].Episodes) {
			s := episode.Sequences[0]
			fresh := map[int32][]float32{current: score(current, s)}
			for position, version := range s.Versions {
				if !s.Mask[position] {
					continue
				}
				if fresh[version] == nil {
					fresh[version] = score(version, s)
				}
				if stored := s.Logprobs[position]; stored != fresh[version][position] || version != current && stored == fresh[current][position] {
					t.Errorf("step %d: a token of version %d has %v; that version gives %v, and the current one %v",
						step.Number, version, stored, fresh[version][position], fresh[current][position])
				}
			}
		}
	}
}

func TestWithoutStalenessTimingChangesNoBit(t *testing.T) {
	var runs [][]float32
	for slow := range 2 {
		m, config := newTiny(t, 1), shortTurns(3)
		config.Minibatches, config.MaxOpen = 2, 2*slow
		agent := chatter(3, func(_ context.Context, a *grpo.Attempt) {
			if a.Sample == slow {
				time.Sleep(5 * time.Millisecond)
			}
		})
		for _, step := range train(t, m, m.format, agent.problems(2), config) {
			if step.Staleness.Max != 0 || step.LogprobGap > 0 || step.Reused != 1 || !(step.GradNorm > 0) {
				t.Errorf("step %d: lags %+v, gap %v, reused %v, norm %v", step.Number, step.Staleness, step.LogprobGap, step.Reused, step.GradNorm)
			}
		}
		runs = append(runs, m.weights(t).Values)
	}
	if !slices.Equal(runs[0], runs[1]) {
		t.Error("the two runs gave different adapters")
	}
}

func TestTenTurnsTakeAThirdOfTheRowsOfASequenceForEach(t *testing.T) {
	m, config := newTiny(t, 1), shortTurns(1)
	config.BatchSize, config.GroupSize, config.MaxTokens = 1, 4, 16
	step := train(t, m, m.format, chatter(10, func(context.Context, *grpo.Attempt) {}).problems(1), config)[0]
	apart, lastTurns := 0, 0
	for _, e := range step.Groups[0].Episodes {
		apart += e.TokensRead + e.SampledTokens() - e.Turns // a sequence's last token needs no row
		lastTurns = max(lastTurns, len(e.Sequences[0].Tokens))
	}
	t.Logf("%d rows for %d, a share of %.3f", step.Rows, apart, float64(step.Rows)/float64(apart))
	if step.Turns != 40 || step.Drift.Tokens != step.TokensSampled || step.Rows < lastTurns || 3*step.Rows > apart {
		t.Errorf("%d turns took %d rows for %d of %d tokens; apart they take %d", step.Turns, step.Rows, step.Drift.Tokens, step.TokensSampled, apart)
	}
}

func TestATurnEndsWithTheTokenThatCompletesAStopString(t *testing.T) {
	m := newTiny(t, 1)
	reply := func(stop ...string) (turn grpo.Turn, tokens []int32) {
		agent := agentFunc(func(ctx context.Context, a *grpo.Attempt) (_ grpo.Episode, err error) {
			c := a.Converse(user("Go on."), nil)
			turn, err = c.Reply(ctx, stop...)
			return c.End(), err
		})
		groups, err := grpo.Evaluate(t.Context(), m.Base(), m.format, agent.problems(1), grpo.Evaluation{Rollout: grpo.Rollout{MaxTokens: 40, Temperature: 1}})
		check(t, err)
		return turn, groups[0].Episodes[0].Sequences[0].Tokens[turn.PromptTokens:]
	}
	whole, tokens := reply()
	for end := 4; end < len(tokens); end++ {
		stop := m.format.Tokenizer().Decode(tokens[end-3 : end])
		if strings.ContainsRune(stop, '\ufffd') || strings.Count(whole.Text, stop) != 1 {
			continue
		}
		if turn, got := reply("never there", stop); !slices.Equal(got, tokens[:end]) || turn.Truncated || !strings.HasSuffix(turn.Text, stop) {
			t.Errorf("stopping at %q gave %+v", stop, turn)
		}
		return
	}
	t.Fatalf("%q has no stretch to stop at", whole.Text)
}
