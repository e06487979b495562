package grpo_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/model/chat"
)

// byteChat makes a token of each byte of the last message. It serves single turns only.
type byteChat struct{ grpo.Chat }

func (byteChat) Encode(messages []chat.Message, _ chat.Options) ([]int32, error) {
	return []int32(messages[len(messages)-1].Content), nil
}

func (byteChat) Reply(sampled []int32) chat.Message {
	return chat.Message{Role: "assistant", Content: string(sampled)}
}

func (byteChat) StopTokens() []int32 { return nil }

// scripted is a Learner and a Policy without a model. It answers the prompt "a|b" with "a" and "b",
// at a logprob of -1 a token. An answer that ends in a space counts as truncated.
type scripted struct {
	shift     float32 // what each optimizer step adds to the trainer's logprobs
	gap       float32 // what the trainer's logprobs are off by from the start
	reference float32 // the logprob that Score gives
	onUpdate  func()
	reuses    bool // a pass with a loss takes the sampler's logprobs, unless its data are Fresh

	mu       sync.Mutex
	requests []engine.Request
	held     int // policies that were not released
	scores   int
	passes   [][]engine.Datum
	dlogp    [][]float32 // of the last pass with a loss
	updates  []engine.AdamW
}

func (s *scripted) Base() grpo.Policy {
	s.held++
	return s
}

func (s *scripted) Policy(ctx context.Context) (grpo.Policy, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return s.Base(), nil
}

func (s *scripted) Release() { s.held-- }

func (s *scripted) Sample(_ context.Context, r engine.Request) ([]engine.Completion, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
	if string(r.Prompt) == "refuse" {
		return nil, errors.New("no room")
	}
	var completions []engine.Completion
	for answer := range strings.SplitSeq(string(r.Prompt), "|") {
		completions = append(completions, engine.Completion{
			Tokens:    []int32(answer),
			Logprobs:  slices.Repeat([]float32{-1}, len(answer)),
			Truncated: strings.HasSuffix(answer, " "),
		})
	}
	return completions, nil
}

func constantLogprobs(data []engine.Datum, value float32) [][]float32 {
	logprobs := make([][]float32, len(data))
	for i, datum := range data {
		for _, target := range datum.Mask {
			if target {
				logprobs[i] = append(logprobs[i], value)
			}
		}
	}
	return logprobs
}

func (s *scripted) Score(_ context.Context, data []engine.Datum) ([][]float32, error) {
	s.scores++
	return constantLogprobs(data, s.reference), nil
}

func (s *scripted) ForwardBackward(ctx context.Context, data []engine.Datum, loss engine.Loss) (engine.Result, error) {
	s.passes = append(s.passes, data)
	result := engine.Result{Logprobs: constantLogprobs(data, -1+s.gap+s.shift*float32(len(s.updates)))}
	if result.Rows = len(data); s.reuses && loss != nil && !data[0].Fresh {
		result.Logprobs, result.Reused = constantLogprobs(data, -1), result.Rows
	}
	if loss != nil {
		s.dlogp = constantLogprobs(data, 0)
		for i, logp := range result.Logprobs {
			result.Loss += loss(i, s.dlogp[i], logp)
		}
	}
	return result, ctx.Err()
}

func (s *scripted) OptimStep(ctx context.Context, o engine.AdamW) (engine.Stats, error) {
	s.updates = append(s.updates, o)
	if s.onUpdate != nil {
		s.onUpdate()
	}
	return engine.Stats{}, ctx.Err()
}

// asNumber rewards an answer with the number that it spells, and fails for any other.
func asNumber(_ context.Context, messages []chat.Message) (float64, error) {
	return strconv.ParseFloat(strings.TrimSpace(messages[len(messages)-1].Content), 64)
}

func problemsOf(prompts ...string) grpo.ProblemList {
	var problems grpo.ProblemList
	for _, prompt := range prompts {
		problems = append(problems, grpo.Problem{
			Messages: []chat.Message{{Role: "user", Content: prompt}},
			Grader:   grpo.Rewards{{Name: "number", Score: asNumber}},
		})
	}
	return problems
}

// oneStep returns the settings for a step over all problems in order, without a KL penalty.
func oneStep() grpo.Config {
	config := grpo.DefaultConfig()
	config.MaxSteps = 1
	config.Shuffle = false
	config.KLPenalty = 0
	return config
}

func train(t *testing.T, l grpo.Learner, format grpo.Chat, problems grpo.ProblemList, c grpo.Config) []grpo.Step {
	t.Helper()
	var steps []grpo.Step
	check(t, grpo.Train(t.Context(), l, format, problems, c, func(s grpo.Step) error {
		steps = append(steps, s)
		return nil
	}))
	return steps
}

func (s *scripted) step(t *testing.T, c grpo.Config, prompts ...string) grpo.Step {
	t.Helper()
	step := train(t, s, byteChat{}, problemsOf(prompts...), c)[0]
	if s.held != 0 {
		t.Errorf("%d policies were not released", s.held)
	}
	return step
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// assertNear compares to six decimals. NaN equals only NaN.
func assertNear[T float32 | float64](t *testing.T, what string, got []T, want ...float64) {
	t.Helper()
	near := func(g T, w float64) bool {
		return math.Abs(float64(g)-w) < 1e-6 || (math.IsNaN(float64(g)) && math.IsNaN(w))
	}
	if !slices.EqualFunc(got, want, near) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}
