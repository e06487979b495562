package grpo

import (
	"context"
	"sync"

	"lockstep/engine"
	"lockstep/internal/stops"
)

// snapshot is the policy that turns are sampled from for a while.
type snapshot struct {
	Policy
	version int32 // the steps that it has taken
	record  bool  // the update will reuse the forward pass
	turns   sync.WaitGroup
}

// release waits for the turns that are being sampled from s, which may be nil.
func (s *snapshot) release() {
	if s != nil {
		s.turns.Wait()
		s.Release()
	}
}

// newest holds the snapshot that the next turn takes.
type newest struct {
	mu       sync.Mutex
	snapshot *snapshot
}

// swap returns the snapshot that s replaces. No further turn takes that one.
func (n *newest) swap(s *snapshot) (older *snapshot) {
	n.mu.Lock()
	defer n.mu.Unlock()
	older, n.snapshot = n.snapshot, s
	return older
}

// take counts a turn against the snapshot, and returns nil if there is none.
func (n *newest) take() *snapshot {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.snapshot != nil {
		n.snapshot.turns.Add(1)
	}
	return n.snapshot
}

// distantPolicy is a Policy that can call a request's Until only once the sampling is over. It saves the
// tokens in between if it is told the strings that Until looks for.
type distantPolicy interface {
	SampleUntil(ctx context.Context, r engine.Request, stop []string) ([]engine.Completion, error)
}

func (r roller) request(prompt []int32, samples int, seed uint64) engine.Request {
	return engine.Request{
		Prompt:      prompt,
		Samples:     samples,
		MaxTokens:   r.MaxTokens,
		Temperature: float32(r.Temperature),
		TopP:        float32(r.TopP),
		TopK:        r.TopK,
		Seed:        seed,
		Stop:        r.chat.StopTokens(),
	}
}

// sample draws from the newest snapshot, and returns its version too.
func (r roller) sample(ctx context.Context, request engine.Request, stop []string) (drawn []engine.Completion, version int32, err error) {
	s := r.newest.take()
	if s == nil { // an agent went on after its Play had returned
		return nil, 0, context.Canceled
	}
	defer s.turns.Done()
	defer r.beat()
	request.Train = s.record
	if len(stop) > 0 {
		stopped := stops.Matcher(r.chat.Tokenizer(), stop)
		request.Until = func(_ int, tokens []int32, _ []float32) bool { return stopped(tokens) }
		if distant, ok := s.Policy.(distantPolicy); ok {
			drawn, err = distant.SampleUntil(ctx, request, stop)
			return drawn, s.version, err
		}
	}
	drawn, err = s.Sample(ctx, request)
	return drawn, s.version, err
}
