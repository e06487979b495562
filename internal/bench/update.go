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

// Update describes one step, in which every logprob that was computed twice had the same bits.
type Update struct {
	Step          int     `json:"step"` // from 1
	Reward        float64 `json:"reward_mean"`
	GradNorm      float64 `json:"grad_norm"`
	TokensSampled int     `json:"tokens_sampled"`
	TokensChecked int     `json:"tokens_checked"` // whose logprobs two separate forward passes computed
	RowsTrained   int     `json:"rows_trained"`   // after sharing prompts
	RowsReused    int     `json:"rows_reused"`    // of those, whose forward pass the sampler had done

	Seconds          float64 `json:"seconds"` // of all phases
	SampleSeconds    float64 `json:"sample_seconds"`
	TrainSeconds     float64 `json:"train_seconds"`
	CheckSeconds     float64 `json:"check_seconds"`
	OptimizerSeconds float64 `json:"optimizer_seconds"`
}

// job is training on token ids. GRPO's completions have one length. SFT has prompts only, and trains on them.
type job struct {
	groups, samples         int
	promptTokens, newTokens int
	rank, memory            int
	stepTokens              int  // as in engine.Limits
	reuse                   bool // of the sampler's forward pass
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
	limits := engine.Limits{Memory: j.memory, Context: j.promptTokens + j.newTokens, Sequences: j.groups * j.samples, Rank: j.rank, Snapshots: 1}
	limits.StepTokens = j.stepTokens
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
func (t *training) run(ctx context.Context, steps int, gradient func(context.Context, *Update) error) ([]Update, error) {
	var updates []Update
	for step := 1; step <= steps; step++ {
		u, started := Update{Step: step}, time.Now()
		err := gradient(ctx, &u)
		if err == nil {
			err = t.optimize(ctx, &u)
		}
		if err != nil {
			return updates, fmt.Errorf("step %d: %w", step, err)
		}
		u.Seconds = time.Since(started).Seconds()
		updates = append(updates, u)
	}
	return updates, nil
}

type episode struct {
	prompt []int32
	engine.Completion
	reward, advantage float64
}

// grpoGradient samples and trains. With reuse, step 1 also scores its first group.
func (t *training) grpoGradient(ctx context.Context, u *Update) error {
	started := time.Now()
	snapshot, err := t.trainer.Snapshot(ctx)
	if err != nil {
		return err
	}
	defer snapshot.Release()
	episodes, err := t.sample(ctx, snapshot)
	if err != nil {
		return err
	}
	for _, e := range episodes {
		u.Reward += e.reward / float64(len(episodes))
		u.TokensSampled += len(e.Tokens)
	}
	u.SampleSeconds = time.Since(started).Seconds()

	if err := t.train(ctx, episodes, u); err != nil {
		return err
	}
	// After training, because scoring takes the memory that holds the sampler's activations.
	if t.reuse && u.Step == 1 {
		return t.check(ctx, snapshot, episodes[:t.samples], u)
	}
	return nil
}

// sftGradient trains on every token of whole sequences. Step 1 also scores the first of them.
func (t *training) sftGradient(ctx context.Context, u *Update) error {
	started := time.Now()
	data := make([]engine.Datum, t.groups)
	for i := range data {
		data[i].Tokens = t.prompt(t.rng, i)
	}
	weight := 1 / float64(t.groups*(t.promptTokens-1))
	result, err := t.trainer.ForwardBackward(ctx, data, engine.SumTokens(func(_, _ int, logp float64) (float64, float64) {
		return engine.CrossEntropy(logp, weight)
	}))
	if err != nil {
		return err
	}
	u.RowsTrained, u.TrainSeconds = result.Rows, time.Since(started).Seconds()

	if u.Step > 1 {
		return nil
	}
	snapshot, err := t.trainer.Snapshot(ctx)
	if err != nil {
		return err
	}
	defer snapshot.Release()
	first := episode{prompt: data[0].Tokens[:1], Completion: engine.Completion{Tokens: data[0].Tokens[1:], Logprobs: result.Logprobs[0]}}
	return t.check(ctx, snapshot, []episode{first}, u)
}

// check computes the episodes' logprobs again, in a forward pass of their own.
func (t *training) check(ctx context.Context, snapshot *lora.Snapshot, episodes []episode, u *Update) error {
	started := time.Now()
	scored, err := t.engine.Score(ctx, snapshot, dataOf(episodes))
	if err != nil {
		return err
	}
	u.TokensChecked = max(u.TokensChecked, len(episodes)*len(episodes[0].Tokens))
	u.CheckSeconds = time.Since(started).Seconds()
	return checkAgreement(episodes, scored)
}

func (t *training) optimize(ctx context.Context, u *Update) error {
	started := time.Now()
	stats, err := t.trainer.OptimStep(ctx, engine.AdamW{LearningRate: t.learningRate, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8, GradClip: 1})
	u.GradNorm, u.OptimizerSeconds = stats.GradNorm, time.Since(started).Seconds()
	return err
}

// sample asks for all groups at once, so that the engine batches them.
func (t *training) sample(ctx context.Context, snapshot *lora.Snapshot) ([]episode, error) {
	groups, failures := make([][]episode, t.groups), make([]error, t.groups)
	var wait sync.WaitGroup
	for g := range groups {
		request := engine.Request{Prompt: t.prompt(t.rng, g), Samples: t.samples, MaxTokens: t.newTokens, Temperature: 1, Seed: t.rng.Uint64()}
		request.Train = t.reuse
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

func dataOf(episodes []episode) []engine.Datum {
	data := make([]engine.Datum, len(episodes))
	for i, e := range episodes {
		mask := slices.Concat(make([]bool, len(e.prompt)), slices.Repeat([]bool{true}, len(e.Tokens)))
		data[i] = engine.Datum{Tokens: slices.Concat(e.prompt, e.Tokens), Mask: mask}
	}
	return data
}

// train adds the gradient of the PPO loss, averaged over tokens.
func (t *training) train(ctx context.Context, episodes []episode, u *Update) error {
	started := time.Now()
	result, err := t.trainer.ForwardBackward(ctx, dataOf(episodes), engine.SumTokens(func(datum, target int, logp float64) (float64, float64) {
		e := episodes[datum]
		return engine.PPO(logp, float64(e.Logprobs[target]), e.advantage/float64(u.TokensSampled), 0.8, 1.2)
	}))
	if err != nil {
		return err
	}
	u.RowsTrained, u.RowsReused, u.TrainSeconds = result.Rows, result.Reused, time.Since(started).Seconds()
	if u.RowsReused == 0 {
		u.TokensChecked = u.TokensSampled
	}
	return checkAgreement(episodes, result.Logprobs)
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
