package run

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/project"
	"lockstep/internal/reward"
	"lockstep/internal/sft"
	"lockstep/model/chat"
)

// dataset is rows that were tokenized and found to fit.
type dataset struct {
	rows     []project.Row
	examples []sft.Example // for SFT, one a row
	tokens   int
	longest  int
}

func (d dataset) describe() string {
	if d.examples == nil {
		return fmt.Sprintf("%d rows, %d prompt tokens, longest %d", len(d.rows), d.tokens, d.longest)
	}
	targets := 0
	for _, example := range d.examples {
		targets += example.Targets()
	}
	return fmt.Sprintf("%d rows, %d tokens (%d of the assistant), longest %d", len(d.rows), d.tokens, targets, d.longest)
}

// tokenize fills in d from its rows, on every core, and adds the rows that cannot be used to problems.
func (j *Job) tokenize(ctx context.Context, d *dataset, problems *project.Problems) {
	examples := make([]sft.Example, len(d.rows))
	errs := make([]error, len(d.rows))
	workers := runtime.GOMAXPROCS(0)
	var group sync.WaitGroup
	for first := range workers {
		group.Go(func() {
			for i := first; i < len(d.rows) && ctx.Err() == nil; i += workers {
				if examples[i], errs[i] = j.encode(d.rows[i]); errs[i] == nil {
					errs[i] = j.checkTokens(examples[i])
				}
			}
		})
	}
	group.Wait()

	for i, example := range examples {
		if errs[i] != nil {
			problems.Add(d.rows[i].Position(), errs[i])
		}
		for _, datum := range example {
			d.tokens += len(datum.Tokens)
			d.longest = max(d.longest, len(datum.Tokens))
		}
	}
	if !j.isRL() {
		d.examples = examples
	}
}

// encode returns a row's sequences: for RL, just its prompt.
func (j *Job) encode(row project.Row) (sft.Example, error) {
	window, source := j.window()
	if j.isRL() {
		prompt, err := j.format.Encode(row.Messages, j.rollout().Template)
		if err == nil && len(prompt) >= window {
			err = fmt.Errorf("the prompt has %d tokens, which leaves no room for an answer within %s of %d: shorten it",
				len(prompt), source, window)
		}
		return sft.Example{{Tokens: prompt}}, err
	}
	sequences, err := j.format.Supervised(row.Messages, j.rollout().Template)
	if err != nil {
		return nil, err
	}
	var example sft.Example
	for _, s := range sequences {
		if len(s.Tokens) > window {
			return nil, fmt.Errorf("the conversation has %d tokens, more than %s of %d: shorten it", len(s.Tokens), source, window)
		}
		example = append(example, engine.Datum{Tokens: s.Tokens, Mask: s.Mask})
	}
	if example.Targets() == 0 {
		return nil, errors.New("the chat template leaves no assistant tokens to train on")
	}
	return example, nil
}

// checkTokens refuses what the engine would refuse only at the step that takes the row.
func (j *Job) checkTokens(example sft.Example) error {
	for _, datum := range example {
		if len(datum.Tokens) == 0 {
			return errors.New("the chat template gives an empty prompt")
		}
		if token := slices.Max(datum.Tokens); int(token) >= j.model.Vocab {
			return fmt.Errorf("token %d, %.60q, is outside the model's vocabulary of %d: the tokenizer does not match the weights",
				token, j.format.Tokenizer().Decode([]int32{token}), j.model.Vocab)
		}
	}
	return nil
}

func (j *Job) problems(d dataset) []grpo.Problem {
	problems := make([]grpo.Problem, len(d.rows))
	for i := range d.rows {
		row := &d.rows[i]
		problems[i] = grpo.Problem{Name: row.Position(), Messages: row.Messages, Grader: rowGrader{j.scorer, row}}
	}
	return problems
}

// rowGrader grades with the rewards that a row names.
type rowGrader struct {
	scorer *reward.Scorer
	row    *project.Row
}

func (g rowGrader) Grade(ctx context.Context, messages []chat.Message) grpo.Grade {
	result := g.scorer.Score(ctx, *g.row, messages)
	return grpo.Grade{Rewards: result.Values, Total: result.Total, Errors: result.Errors}
}
