// Package reward scores a conversation with the rewards that its row names: the built-in ones, and
// the functions of the project's rewards.py.
//
// Invariants:
//   - Open finds every unknown name and every missing argument, so a built-in reward cannot fail later.
//   - A built-in reward is between 0 and 1 and takes time linear in the reply. It evaluates no arithmetic.
//   - A reward that fails is NaN and has an error. It never passes for a zero.
//   - Without a rewards.py, no Python is needed or started.
package reward

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"

	"lockstep/internal/project"
	"lockstep/internal/worker"
	"lockstep/model/chat"
)

// Options configures a Scorer.
type Options struct {
	Output io.Writer // receives what rewards.py prints; nil discards it
}

// Scorer applies a project's rewards. It is safe for concurrent use.
type Scorer struct {
	pool      *worker.Pool               // nil without a rewards.py
	functions map[string]worker.Function // these take precedence over built-in rewards of the same name
}

// Result is the score of one conversation.
type Result struct {
	Values map[string]float64 // by reward; NaN for one that failed
	// Total is 0 if a precondition is 0, and otherwise the sum of the values that did not fail. It is
	// NaN, for unscored, if all failed or a precondition did.
	Total  float64
	Errors []error // one for each failed reward
}

// Open imports the project's rewards.py, if it has one and a row names a reward, and checks that every
// row's rewards exist and have their arguments. Its error lists every problem, one a line.
func Open(ctx context.Context, p *project.Project, o Options) (*Scorer, error) {
	s := &Scorer{}
	rows := slices.Concat(p.Train, p.Eval)
	if slices.ContainsFunc(rows, func(row project.Row) bool { return len(row.Rewards) > 0 }) {
		if err := s.startPython(ctx, p, o); err != nil {
			return nil, err
		}
	}
	var problems project.Problems
	for _, row := range rows {
		for _, name := range row.Rewards {
			if err := s.check(name, row); err != nil {
				problems.Add(row.Position(), err)
			}
		}
	}
	if err := problems.Err(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Scorer) startPython(ctx context.Context, p *project.Project, o Options) error {
	if _, err := os.Lstat(filepath.Join(p.Dir, worker.File)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	secrets, err := readSecrets(p.Dir, os.Environ())
	if err != nil {
		return err
	}
	s.pool, err = worker.Start(ctx, worker.Options{
		Dir:     p.Dir,
		Timeout: p.Config.Rollout.RewardTimeout,
		Secrets: secrets,
		Output:  o.Output,
	})
	if err != nil {
		return err
	}
	s.functions = s.pool.Functions()
	return nil
}

func (s *Scorer) check(name string, row project.Row) error {
	if function, defined := s.functions[name]; defined {
		if function.Sandbox {
			return fmt.Errorf("reward %s (%s) has sandbox=True, and sandboxes are not supported yet", name, function.Position)
		}
		return nil
	}
	if builtins()[name] == nil {
		names := slices.Concat(slices.Sorted(maps.Keys(s.functions)), slices.Sorted(maps.Keys(builtins())))
		return fmt.Errorf("reward %.60q is neither built in nor marked @reward in %s: did you mean %s?",
			name, worker.File, project.Nearest(name, names))
	}
	if _, err := newGrader(name, row.Metadata); err != nil {
		return fmt.Errorf("reward %s: %w", name, err)
	}
	return nil
}

// Score applies all of the row's rewards to messages, which are its prompt and the model's reply.
func (s *Scorer) Score(ctx context.Context, row project.Row, messages []chat.Message) Result {
	result := Result{Values: make(map[string]float64, len(row.Rewards))}
	for _, name := range row.Rewards {
		value, err := s.apply(ctx, name, row, messages)
		if err != nil {
			value = math.NaN()
			result.Errors = append(result.Errors, fmt.Errorf("reward %s on %s: %w", name, row.Position(), err))
		}
		result.Values[name] = value
	}
	result.Total = s.total(row.Rewards, result.Values)
	return result
}

func (s *Scorer) apply(ctx context.Context, name string, row project.Row, messages []chat.Message) (float64, error) {
	if _, defined := s.functions[name]; defined {
		encoded, err := json.Marshal(messages)
		if err != nil {
			return 0, err
		}
		return s.pool.Call(ctx, worker.Call{Name: name, Messages: encoded, Metadata: row.Metadata, Variables: row.Variables})
	}
	grade, err := newGrader(name, row.Metadata)
	if err != nil {
		return 0, err
	}
	return grade(lastReply(messages)), nil
}

// total adds in the row's order, so that it has the same bits every time.
func (s *Scorer) total(names []string, values map[string]float64) float64 {
	sum, scored, gateUnknown := 0.0, false, false
	for _, name := range names {
		switch value, gate := values[name], s.functions[name].Precondition; {
		case gate && value == 0:
			return 0
		case math.IsNaN(value):
			// Skipping a failed gate would pay the model for replies that break it.
			gateUnknown = gateUnknown || gate
		default:
			sum += value
			scored = true
		}
	}
	if !scored || gateUnknown || math.IsInf(sum, 0) {
		return math.NaN()
	}
	return sum
}

// Close stops the Python workers and all that they started.
func (s *Scorer) Close() error {
	if s.pool != nil {
		s.pool.Close()
	}
	return nil
}

func lastReply(messages []chat.Message) string {
	for _, m := range slices.Backward(messages) {
		if m.Role == "assistant" {
			return m.Content
		}
	}
	return ""
}
