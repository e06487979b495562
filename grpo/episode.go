package grpo

import (
	"iter"
	"math"
	"slices"
	"time"

	"lockstep/engine"
	"lockstep/model/chat"
)

// Group is the episodes of one problem.
type Group struct {
	Problem  int    // an index into the problems
	Name     string // the problem's
	Episodes []Episode

	foreign bool // another rank played it, and trains on it
}

// Episode is one graded attempt at a problem, or a sub-agent's at a part of one. Its counts leave out its children.
type Episode struct {
	ID           string         // an agent's name for it; optional
	Messages     []chat.Message // the problem's, and then the model's and the tools', thinking included
	Sequences    []Sequence     // what the model read and wrote; none if it timed out in its first turn
	PromptTokens int            // of its first turn
	TokensRead   int            // the prompts of all its turns, added up
	Turns        int
	ToolCalls    int
	ToolErrors   []error // of the calls that were malformed or failed; the model read each
	Truncated    bool    // it ended at a limit on length or time
	TimedOut     bool
	Message      string        // what an agent finished with
	Error        string        // why an agent ended without finishing
	Duration     time.Duration // of an agent's Play, unless the agent sets it
	Grade
	Children []Episode // those of its sub-agents, each with its own Grade
	// TeacherKL estimates the policy's divergence from the teacher: the mean, over the sampled tokens, of
	// the sampler's logprob less the teacher's.
	TeacherKL float64
	Advantage float64 // of its total reward; set by Train

	byAgent bool
}

// Tree yields the episode and all its descendants, each before its children.
func (e *Episode) Tree() iter.Seq[*Episode] {
	return func(yield func(*Episode) bool) { e.walk(yield) }
}

func (e *Episode) walk(yield func(*Episode) bool) bool {
	if !yield(e) {
		return false
	}
	for i := range e.Children {
		if !e.Children[i].walk(yield) {
			return false
		}
	}
	return true
}

// SampledTokens counts what the model wrote.
func (e Episode) SampledTokens() (count int) {
	for _, s := range e.Sequences {
		count += len(marked(s.Mask, s.Tokens))
	}
	return count
}

func (e Episode) trainedTokens() (count int) {
	for _, s := range e.Sequences {
		count += len(marked(s.trainedMask(), s.Tokens))
	}
	return count
}

func (e Episode) scored() bool { return !math.IsNaN(e.Total) }

// trajectories returns the groups' episodes, each with its descendants unless it is unscored.
func trajectories(groups ...Group) (all []*Episode) {
	for _, group := range groups {
		for i := range group.Episodes {
			if root := &group.Episodes[i]; root.scored() {
				all = slices.AppendSeq(all, root.Tree())
			} else {
				all = append(all, root)
			}
		}
	}
	return all
}

// Sequence is a run of tokens exactly as the sampler saw it. Its slices have a value for each token.
type Sequence struct {
	Tokens    []int32
	Mask      []bool    // true for sampled tokens
	Logprobs  []float32 // the sampler's, and 0 for other tokens
	Versions  []int32   // the steps that a sampled token's snapshot had taken; 0 for other tokens, and in an evaluation
	Untrained []bool    // true for sampled tokens that carry no loss; nil if there are none

	teacher []float32 // the teacher's logprobs, laid out like Logprobs; nil without a teacher
}

func (s *Sequence) addRead(tokens []int32) {
	s.Tokens = append(s.Tokens, tokens...)
	s.Mask = append(s.Mask, make([]bool, len(tokens))...)
	s.Logprobs = append(s.Logprobs, make([]float32, len(tokens))...)
	s.Versions = append(s.Versions, make([]int32, len(tokens))...)
}

func (s *Sequence) addSampled(c engine.Completion, version int32) {
	s.Tokens = append(s.Tokens, c.Tokens...)
	s.Mask = append(s.Mask, slices.Repeat([]bool{true}, len(c.Tokens))...)
	s.Logprobs = append(s.Logprobs, c.Logprobs...)
	s.Versions = append(s.Versions, slices.Repeat([]int32{version}, len(c.Tokens))...)
}

func (s *Sequence) untrain(start, end int) {
	if s.Untrained == nil {
		s.Untrained = make([]bool, len(s.Tokens))
	}
	for position := start; position < end; position++ {
		s.Untrained[position] = true
	}
}

// trainedMask marks the tokens that carry a loss.
func (s Sequence) trainedMask() []bool {
	if s.Untrained == nil {
		return s.Mask
	}
	mask := make([]bool, len(s.Mask))
	for position, sampled := range s.Mask {
		mask[position] = sampled && !s.Untrained[position]
	}
	return mask
}

// marked returns the values at which mask is true.
func marked[T any](mask []bool, values []T) (chosen []T) {
	for i, value := range values {
		if mask[i] {
			chosen = append(chosen, value)
		}
	}
	return chosen
}
