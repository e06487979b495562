package grpo

import (
	"context"

	"lockstep/engine"
	"lockstep/lora"
	"lockstep/model/chat"
	"lockstep/model/tokenizer"
)

// Policy is a model with fixed weights. Sample is called concurrently.
type Policy interface {
	Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error)
	Score(ctx context.Context, data []engine.Datum) ([][]float32, error)
	// Release frees the weights, after which the policy cannot be used.
	Release()
}

// Learner is an adapter in training.
type Learner interface {
	// Base returns the model without the adapter.
	Base() Policy
	// Policy returns the current weights, which later optimizer steps leave as they are.
	Policy(ctx context.Context) (Policy, error)
	ForwardBackward(ctx context.Context, data []engine.Datum, loss engine.Loss) (engine.Result, error)
	OptimStep(ctx context.Context, o engine.AdamW) (engine.Stats, error)
}

// onPolicyLearner is a Learner that saves a forward pass if it is told which logprobs to expect, as one must
// that applies the loss far from the model. The gradient is that of ForwardBackward even if they are wrong.
type onPolicyLearner interface {
	ForwardBackwardExpecting(ctx context.Context, data []engine.Datum, logprobs [][]float32, loss engine.Loss) (engine.Result, error)
}

// Chat turns messages into tokens and back, concurrently. *chat.Format is one.
type Chat interface {
	Encode(messages []chat.Message, o chat.Options) ([]int32, error)
	Reply(sampled []int32) chat.Message
	StopTokens() []int32

	// The others are needed only for tools and for several turns.
	Calls(reply chat.Message, turn int, o chat.Options) (chat.Message, []chat.Call)
	Continue(history []chat.Message, sampled []int32, next []chat.Message, o chat.Options) ([]int32, error)
	Cut(text string, tokens int) string
	// Tokenizer is needed only for stop strings, and used only if the Policy calls a request's Until.
	Tokenizer() *tokenizer.Tokenizer
}

// revisingChat is a Chat whose model may not read its earlier turns as it wrote them, as gpt-oss does not read the
// analysis behind an answer. Continue's tokens then follow Revise's.
type revisingChat interface {
	Revise(context []int32) []int32
}

// NewPolicy returns the engine's model with snapshot s applied, or the base if s is nil. Releasing the
// policy releases s.
func NewPolicy(e *engine.Engine, s *lora.Snapshot) Policy { return localPolicy{e, s} }

type localPolicy struct {
	engine   *engine.Engine
	snapshot *lora.Snapshot
}

func (p localPolicy) Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error) {
	return p.engine.Sample(ctx, p.snapshot, r)
}

func (p localPolicy) Score(ctx context.Context, data []engine.Datum) ([][]float32, error) {
	return p.engine.Score(ctx, p.snapshot, data)
}

func (p localPolicy) Release() {
	if p.snapshot != nil {
		p.snapshot.Release()
	}
}

// NewLearner returns the Learner for one of e's trainers.
func NewLearner(e *engine.Engine, t *engine.Trainer) Learner { return localLearner{t, e} }

type localLearner struct {
	*engine.Trainer
	engine *engine.Engine
}

func (l localLearner) Base() Policy { return NewPolicy(l.engine, nil) }

func (l localLearner) Policy(ctx context.Context) (Policy, error) {
	snapshot, err := l.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return NewPolicy(l.engine, snapshot), nil
}
