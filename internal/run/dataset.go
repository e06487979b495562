package run

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"

	"lockstep/engine"
	"lockstep/internal/project"
	"lockstep/internal/sft"
)

// dataset is rows that were tokenized and found to fit.
type dataset struct {
	rows     []project.Row
	examples []sft.Example // for sft and midtrain, one a row
	size
}

// size counts the tokens of some sequences.
type size struct{ tokens, targets, longest int }

func (s *size) add(other size) {
	s.tokens += other.tokens
	s.targets += other.targets
	s.longest = max(s.longest, other.longest)
}

func sizeOf(example sft.Example) size {
	s := size{targets: example.Targets()}
	for _, datum := range example {
		s.add(size{tokens: len(datum.Tokens), longest: len(datum.Tokens)})
	}
	return s
}

// first returns so many of the rows, with the size of all.
func (d dataset) first(rows int) dataset {
	d.rows, d.examples = d.rows[:rows], d.examples[:min(rows, len(d.examples))]
	return d
}

// tokenize fills in d from its rows, on every core, and adds the rows that cannot be used to problems.
func (j *Job) tokenize(ctx context.Context, d *dataset, problems *project.Problems) {
	if !j.samples() {
		d.examples = make([]sft.Example, len(d.rows))
	}
	errs := make([]error, len(d.rows))
	sizes := make([]size, runtime.GOMAXPROCS(0))
	var group sync.WaitGroup
	for worker := range sizes {
		group.Go(func() {
			for i := worker; i < len(d.rows) && ctx.Err() == nil; i += len(sizes) {
				var s size
				s, errs[i] = j.measure(d, i)
				sizes[worker].add(s)
			}
		})
	}
	group.Wait()
	for _, s := range sizes {
		d.add(s)
	}
	for i, err := range errs {
		if err != nil {
			problems.Add(d.rows[i].Position(), err)
		}
	}
}

// measure returns the size of one row, and keeps its tokens if they are what is trained.
func (j *Job) measure(d *dataset, index int) (size, error) {
	row := &d.rows[index]
	if j.format == nil {
		s := j.estimate(row)
		return s, j.checkLength(s.longest, "an estimated ")
	}
	example, err := j.encode(row)
	if err != nil {
		return size{}, err
	}
	if d.examples != nil {
		d.examples[index] = example
	}
	s := sizeOf(example)
	return s, errors.Join(j.checkLength(s.longest, ""), j.checkTokens(example))
}

// encode returns a row's sequences: where replies are sampled, just its prompt.
func (j *Job) encode(row *project.Row) (sft.Example, error) {
	if j.Config.DatasetType == project.Midtrain {
		window, _ := j.window()
		tokens, err := j.format.Document(row.Text)
		return sft.Document(tokens, window), err
	}
	options := j.template()
	options.Tools = j.harness.Tools(row)
	if j.samples() {
		if err := j.format.Check(options); err != nil {
			return nil, err
		}
		prompt, err := j.format.Encode(row.Messages, options)
		return sft.Example{{Tokens: prompt}}, err
	}
	sequences, err := j.format.Supervised(row.Messages, options)
	if err != nil {
		return nil, err
	}
	var example sft.Example
	for _, s := range sequences {
		example = append(example, engine.Datum{Tokens: s.Tokens, Mask: s.Mask})
	}
	if example.Targets() == 0 {
		return nil, errors.New("the chat template leaves no assistant tokens to train on")
	}
	return example, nil
}

// These are typical of English and code under the tokenizers of chat models.
const (
	bytesPerToken    = 4
	tokensPerMessage = 5
)

// estimate guesses a row's size without a tokenizer.
func (j *Job) estimate(row *project.Row) size {
	bytes := len(row.Text) + len(j.harness.Tools(row))
	for _, message := range row.Messages {
		bytes += len(message.Content)
	}
	tokens := (bytes+bytesPerToken-1)/bytesPerToken + tokensPerMessage*len(row.Messages)
	if window, _ := j.window(); j.Config.DatasetType == project.Midtrain {
		return size{tokens: tokens, longest: min(tokens, window)}
	}
	return size{tokens: tokens, longest: tokens}
}

func (j *Job) checkLength(tokens int, qualifier string) error {
	switch window, source := j.window(); {
	case j.samples() && tokens >= window:
		return fmt.Errorf("the prompt has %s%d tokens, which leaves no room for an answer within %s of %d: shorten it",
			qualifier, tokens, source, window)
	case tokens > window:
		return fmt.Errorf("the conversation has %s%d tokens, more than %s of %d: shorten it", qualifier, tokens, source, window)
	}
	return nil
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
