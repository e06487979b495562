package grpo

import (
	"context"
	"fmt"
	"math"
	"slices"
)

// Evaluation says how [Evaluate] samples.
type Evaluation struct {
	Rollout // a GroupSize of 0 means 1
	Seed    uint64
	// Progress, if it is not nil, is called with each group as it finishes, one call at a time. With a
	// teacher, no group finishes before all are sampled.
	Progress func(Group)
}

// Evaluate samples and grades a group for each problem, and returns them in the problems' order.
func Evaluate(ctx context.Context, p Policy, format Chat, problems Problems, e Evaluation) ([]Group, error) {
	if err := checkProblems(problems, false); err != nil {
		return nil, err
	}
	r := newRoller(e.Rollout, format, problems, e.Seed, e.Progress)
	r.newest.swap(&snapshot{Policy: p})
	all := make([]int, problems.Len())
	for i := range all {
		all[i] = i
	}
	return r.gatherGroups(ctx, func(ctx context.Context) ([]Group, error) { return r.start(ctx, all)() })
}

// Summary holds the counts and means of some groups. A mean leaves out the scores that failed, and is
// NaN if all did. Episodes and rewards are those of the roots; the other counts include their descendants.
type Summary struct {
	Episodes      int
	Children      int // the episodes of sub-agents, at any depth
	Truncated     int // episodes
	Unscored      int // episodes
	FailedRewards int
	TokensSampled int
	TimedOut      int // episodes
	Turns         int
	ToolCalls     int
	ToolErrors    int
	TeacherKL     float64 // the mean over all sampled tokens
	Entropy       float64 // estimated: the mean over all sampled tokens of their negated logprobs
	UniformGroups int     // those whose scored episodes all have one reward, or that have none
	RewardMean    float64
	RewardStd     float64 // the sample standard deviation over all groups
	// RewardMeans is by name, over the episodes that have that reward. An agent earns its rewards as it goes, so
	// its scored episode counts as 0 for one that only other agents' episodes have.
	RewardMeans map[string]float64
}

// Summarize counts and averages the groups' episodes.
func Summarize(groups []Group) Summary {
	s := Summary{RewardMeans: map[string]float64{}}
	scores := map[string][]float64{}
	for _, group := range groups {
		if len(slices.Compact(totals(group))) < 2 {
			s.UniformGroups++
		}
		for _, episode := range group.Episodes {
			s.count(episode)
			for name, score := range episode.Rewards {
				s.RewardMeans[name] = math.NaN()
				if finite(score) {
					scores[name] = append(scores[name], score)
				}
			}
		}
	}
	addUnearned(scores, groups)
	for name, values := range scores {
		s.RewardMeans[name], _ = meanAndDeviation(values)
	}
	s.TeacherKL /= float64(max(s.TokensSampled, 1))
	s.Entropy /= float64(max(s.TokensSampled, 1))
	scored := totals(groups...)
	s.Unscored = s.Episodes - len(scored)
	s.RewardMean, s.RewardStd = meanAndDeviation(scored)
	return s
}

func addUnearned(scores map[string][]float64, groups []Group) {
	episodes, earned := 0, map[string]int{}
	for _, group := range groups {
		for _, episode := range group.Episodes {
			if episode.byAgent && episode.scored() {
				episodes++
				for name := range episode.Rewards {
					earned[name]++
				}
			}
		}
	}
	for name, count := range earned {
		if count < episodes {
			scores[name] = append(scores[name], make([]float64, episodes-count)...)
		}
	}
}

func (s *Summary) count(e Episode) {
	s.Episodes++
	for part := range e.Tree() {
		if part != &e {
			s.Children++
		}
		if !part.TimedOut || part.Turns > 0 { // otherwise no reward was called
			s.FailedRewards += len(part.Errors)
		}
		tokens := part.SampledTokens()
		s.TokensSampled += tokens
		s.Turns += part.Turns
		s.ToolCalls += part.ToolCalls
		s.ToolErrors += len(part.ToolErrors)
		s.TeacherKL += float64(part.TeacherKL * float64(tokens))
		for _, sequence := range part.Sequences {
			for _, logp := range marked(sequence.Mask, sequence.Logprobs) {
				s.Entropy -= float64(logp)
			}
		}
	}
	if e.Truncated {
		s.Truncated++
	}
	if e.TimedOut {
		s.TimedOut++
	}
}

// PassAtK estimates, without bias, the chance that at least one of k episodes of a problem passes,
// averaged over the groups. Each group needs k episodes or more.
func PassAtK(groups []Group, k int, passes func(Episode) bool) (float64, error) {
	var sum float64
	for _, group := range groups {
		n := len(group.Episodes)
		if k < 1 || k > n {
			return 0, fmt.Errorf("pass@%d cannot be estimated from %d episodes a problem", k, n)
		}
		failures := 0
		for _, episode := range group.Episodes {
			if !passes(episode) {
				failures++
			}
		}
		// The chance that k draws without replacement all fail: C(failures, k) / C(n, k).
		allFail := 1.0
		for drawn := range k {
			allFail = allFail * float64(max(failures-drawn, 0)) / float64(n-drawn)
		}
		sum += 1 - allFail
	}
	return sum / float64(len(groups)), nil
}
