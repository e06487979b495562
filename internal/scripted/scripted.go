package scripted

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/model/chat"
)

// Play plays one episode. reply is called concurrently if there are sub-agents.
func Play(ctx context.Context, p grpo.Problem, reply func(conversation []chat.Message) string) (grpo.Episode, error) {
	model := Model{Reply: func(_ context.Context, conversation []chat.Message) (string, error) { return reply(conversation), nil }}
	return model.Play(ctx, p, grpo.Rollout{})
}

// Model is a [grpo.Policy] for the tokens of [Chat].
type Model struct {
	// Reply sees the model's earlier turns as they were written. Its error is the device's.
	Reply func(ctx context.Context, conversation []chat.Message) (string, error)
}

// Play returns the first episode of a group.
func (m Model) Play(ctx context.Context, p grpo.Problem, r grpo.Rollout) (grpo.Episode, error) {
	groups, err := grpo.Evaluate(ctx, m, Chat{}, grpo.ProblemList{p}, grpo.Evaluation{Rollout: r})
	if err != nil {
		return grpo.Episode{}, err
	}
	return groups[0].Episodes[0], nil
}

// Sample asks Reply for each sample.
func (m Model) Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error) {
	return m.SampleUntil(ctx, r, nil)
}

// SampleUntil is Sample, with each reply cut after the first stop string.
func (m Model) SampleUntil(ctx context.Context, r engine.Request, stop []string) ([]engine.Completion, error) {
	conversation, err := decode(r.Prompt)
	if err != nil {
		return nil, fmt.Errorf("the prompt is not a scripted chat's: %w", err)
	}
	completions := make([]engine.Completion, max(r.Samples, 1))
	for i := range completions {
		text, err := m.Reply(ctx, slices.Clone(conversation))
		if err != nil {
			return nil, err
		}
		c := &completions[i]
		c.Tokens = append(tokensOf(text), endOfTurn)
		for _, s := range stop {
			if at := strings.Index(text, s); at >= 0 {
				c.Tokens = c.Tokens[:min(at+len(s), len(c.Tokens))]
			}
		}
		if c.Truncated = r.MaxTokens > 0 && len(c.Tokens) > r.MaxTokens; c.Truncated {
			c.Tokens = c.Tokens[:r.MaxTokens]
		}
		c.Logprobs = make([]float32, len(c.Tokens))
	}
	return completions, ctx.Err()
}

// Score fails: a script has no probabilities.
func (Model) Score(context.Context, []engine.Datum) ([][]float32, error) {
	return nil, errors.New("a scripted model cannot score tokens")
}

// Release has nothing to free.
func (Model) Release() {}
