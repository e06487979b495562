package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"gonum.org/v1/gonum/stat"

	"lockstep/engine"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// Update describes one GRPO step, in which sampler and trainer agreed on every token.
type Update struct {
	Step             int     `json:"step"` // from 1
	Reward           float64 `json:"reward_mean"`
	GradNorm         float64 `json:"grad_norm"`
	TokensSampled    int     `json:"tokens_sampled"`
	RowsTrained      int     `json:"rows_trained"` // after sharing prompts
	SampleSeconds    float64 `json:"sample_seconds"`
	TrainSeconds     float64 `json:"train_seconds"`
	OptimizerSeconds float64 `json:"optimizer_seconds"`
}

// job is GRPO on token ids, with completions of one length.
type job struct {
	groups, samples         int
	promptTokens, newTokens int
	rank, memory            int
	learningRate            float64
	seed                    uint64
	prompt                  func(rng *rand.Rand, group int) []int32
	reward                  func(prompt, completion []int32) float64
}

// training is a job in progress.
type training struct {
	job
	engine  *engine.Engine
	trainer *engine.Trainer
	rng     *rand.Rand
}

// start loads the model. Closing the result's engine frees everything.
func (j job) start(ctx context.Context, device kernels.Backend, c model.Config, weights model.Source) (*training, error) {
	adapter, err := lora.New(c.Sites(), lora.Config{Rank: j.rank, Alpha: float64(j.rank), Seed: j.seed})
	if err != nil {
		return nil, err
	}
	limits := engine.Limits{Memory: j.memory, Context: j.promptTokens + j.newTokens, Sequences: j.groups * j.samples, Rank: j.rank}
	e, err := engine.New(device, c, weights, limits)
	if err != nil {
		return nil, err
	}
	trainer, err := e.NewTrainer(ctx, adapter)
	if err != nil {
		e.Close()
		return nil, err
	}
	return &training{job: j, engine: e, trainer: trainer, rng: rand.New(rand.NewPCG(j.seed, 0))}, nil
}

// run returns the steps that succeeded.
func (t *training) run(ctx context.Context, steps int) ([]Update, error) {
	var updates []Update
	for step := 1; step <= steps; step++ {
		update, err := t.step(ctx)
		if err != nil {
			return updates, fmt.Errorf("step %d: %w", step, err)
		}
		update.Step = step
		updates = append(updates, update)
	}
	return updates, nil
}

type episode struct {
	prompt []int32
	engine.Completion
	reward, advantage float64
}

func (t *training) step(ctx context.Context) (u Update, err error) {
	started := time.Now()
	episodes, err := t.sample(ctx)
	if err != nil {
		return u, err
	}
	for _, e := range episodes {
		u.Reward += e.reward / float64(len(episodes))
		u.TokensSampled += len(e.Tokens)
	}
	u.SampleSeconds = time.Since(started).Seconds()

	started = time.Now()
	if u.RowsTrained, err = t.train(ctx, episodes, u.TokensSampled); err != nil {
		return u, err
	}
	u.TrainSeconds = time.Since(started).Seconds()

	started = time.Now()
	stats, err := t.trainer.OptimStep(ctx, engine.AdamW{LearningRate: t.learningRate, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8, GradClip: 1})
	u.GradNorm, u.OptimizerSeconds = stats.GradNorm, time.Since(started).Seconds()
	return u, err
}

// sample asks for all groups at once, so that the engine batches them.
func (t *training) sample(ctx context.Context) ([]episode, error) {
	snapshot, err := t.trainer.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	defer snapshot.Release()
	groups, failures := make([][]episode, t.groups), make([]error, t.groups)
	var wait sync.WaitGroup
	for g := range groups {
		request := engine.Request{Prompt: t.prompt(t.rng, g), Samples: t.samples, MaxTokens: t.newTokens, Temperature: 1, Seed: t.rng.Uint64()}
		wait.Go(func() {
			completions, err := t.engine.Sample(ctx, snapshot, request)
			groups[g], failures[g] = t.scoreGroup(request.Prompt, completions), err
		})
	}
	wait.Wait()
	for _, err := range failures {
		if err != nil {
			return nil, err
		}
	}
	return slices.Concat(groups...), nil
}

func (t *training) scoreGroup(prompt []int32, completions []engine.Completion) []episode {
	rewards := make([]float64, len(completions))
	for i, c := range completions {
		rewards[i] = t.reward(prompt, c.Tokens)
	}
	mean, deviation := stat.PopMeanStdDev(rewards, nil)
	episodes := make([]episode, len(completions))
	for i, c := range completions {
		episodes[i] = episode{prompt, c, rewards[i], (rewards[i] - mean) / (deviation + 1e-6)}
	}
	return episodes
}

// train adds the gradient of the PPO loss, averaged over tokens, and returns the rows it computed.
func (t *training) train(ctx context.Context, episodes []episode, tokens int) (int, error) {
	data := make([]engine.Datum, len(episodes))
	for i, e := range episodes {
		mask := slices.Concat(make([]bool, len(e.prompt)), slices.Repeat([]bool{true}, len(e.Tokens)))
		data[i] = engine.Datum{Tokens: slices.Concat(e.prompt, e.Tokens), Mask: mask}
	}
	result, err := t.trainer.ForwardBackward(ctx, data, engine.SumTokens(func(datum, target int, logp float64) (float64, float64) {
		e := episodes[datum]
		return engine.PPO(logp, float64(e.Logprobs[target]), e.advantage/float64(tokens), 0.8, 1.2)
	}))
	if err != nil {
		return 0, err
	}
	return result.Rows, checkAgreement(episodes, result.Logprobs)
}

var errDisagreement = errors.New("the sampler's and the trainer's logprobs differ")

func checkAgreement(episodes []episode, trained [][]float32) error {
	for i, e := range episodes {
		for j, sampled := range e.Logprobs {
			if got := trained[i][j]; math.IsNaN(float64(got)) || math.Float32bits(got) != math.Float32bits(sampled) {
				return fmt.Errorf("%w: %v and %v at position %d of sequence %d", errDisagreement, sampled, got, len(e.prompt)+j, i)
			}
		}
	}
	return nil
}

func randomTokens(rng *rand.Rand, count, vocab int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = int32(rng.IntN(vocab))
	}
	return tokens
}

// share returns the fraction of tokens that are good.
func share(tokens []int32, good func(int32) bool) float64 {
	count := 0
	for _, token := range tokens {
		if good(token) {
			count++
		}
	}
	return float64(count) / float64(len(tokens))
}
