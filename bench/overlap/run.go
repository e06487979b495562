package main

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/kernels"
	"lockstep/kernels/cpu"
	"lockstep/lora"
	"lockstep/model"
	"lockstep/model/chat"
)

const (
	groups, groupSize = 4, 4
	toolCalls         = 2   // an episode
	delaySpread       = 100 // the longest delay over the shortest
	rank              = 8
)

// run is one training run. Its tools take the same times whatever its staleness.
type run struct {
	steps, staleness, open int
	shortestDelay          time.Duration
}

type measurement struct {
	episodes int // that were trained on
	duration time.Duration
	lag      grpo.Staleness
}

func (r run) measure(ctx context.Context) (m measurement, err error) {
	device, err := cpu.Open(cpu.Options{Threads: 1})
	if err != nil {
		return m, err
	}
	defer func() { _ = device.Close() }() // the figures stand either way
	e, err := engine.New(device, tinyModel(), model.RandomWeights(0), engine.Limits{Context: 128, Rank: rank, Snapshots: 2})
	if err != nil {
		return m, err
	}
	defer e.Close()
	weights, err := lora.New(e.Sites(), lora.Config{Rank: rank, Alpha: 2 * rank})
	if err != nil {
		return m, err
	}
	trainer, err := e.NewTrainer(ctx, weights)
	if err != nil {
		return m, err
	}
	config := grpo.DefaultConfig()
	config.MaxSteps, config.MaxStaleness, config.MaxOpen = r.steps, r.staleness, r.open
	config.BatchSize, config.GroupSize, config.MaxTokens = groups, groupSize, 8
	problems := slices.Repeat(grpo.ProblemList{{Agent: r}}, groups)
	start := time.Now()
	err = grpo.Train(ctx, grpo.NewLearner(e, trainer), asciiChat{}, problems, config, func(s grpo.Step) error {
		if s.LogprobGap > 0 || s.Staleness.Max > r.staleness || s.Data != s.Episodes {
			return fmt.Errorf("step %d trained on %d of %d episodes, with a logprob gap of %v and a lag of %d",
				s.Number, s.Data, s.Episodes, s.LogprobGap, s.Staleness.Max)
		}
		m.episodes += s.Episodes
		m.lag.Mean += s.Staleness.Mean / float64(r.steps)
		m.lag.Max = max(m.lag.Max, s.Staleness.Max)
		return nil
	})
	m.duration = time.Since(start)
	return m, err
}

// Play implements grpo.Agent. A tool that only waits is called between turns, and the reward is random.
func (r run) Play(ctx context.Context, a *grpo.Attempt) (grpo.Episode, error) {
	random := rand.New(rand.NewPCG(a.Seed, 0))
	c := a.Converse([]chat.Message{{Role: "user", Content: "Look it up."}}, nil)
	for turn := range toolCalls + 1 {
		if turn > 0 {
			select {
			case <-time.After(time.Duration(float64(r.shortestDelay) * math.Pow(delaySpread, random.Float64()))):
			case <-ctx.Done():
			}
			c.Add(chat.Message{Role: "tool", Content: "Found."})
		}
		if _, err := c.Reply(ctx); err != nil {
			return grpo.Episode{}, err
		}
	}
	episode := c.End()
	episode.Total = random.Float64()
	return episode, nil
}

func tinyModel() model.Config {
	c := model.Config{Family: "llama", Layers: 2, Hidden: 128, FFN: 256, Vocab: 128, MaxPositions: 128, Eps: 1e-6}
	c.Heads = kernels.Heads{Query: 2, KV: 1, Dim: 64}
	for i := 0; i < c.Heads.Dim; i += 2 {
		c.RopeFrequencies = append(c.RopeFrequencies, float32(math.Pow(1e4, -float64(i)/float64(c.Heads.Dim))))
	}
	return c
}

// asciiChat makes a token of each character. It has no tool calls and no stop strings.
type asciiChat struct{ grpo.Chat }

func (asciiChat) Encode(messages []chat.Message, _ chat.Options) (tokens []int32, _ error) {
	for _, m := range messages {
		tokens = append(tokens, []int32(m.Content)...)
	}
	return tokens, nil
}

func (f asciiChat) Continue(_ []chat.Message, _ []int32, next []chat.Message, o chat.Options) ([]int32, error) {
	return f.Encode(next, o)
}

func (asciiChat) Reply(sampled []int32) chat.Message {
	return chat.Message{Role: "assistant", Content: string(sampled)}
}

func (asciiChat) StopTokens() []int32 { return nil }
