package run

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"lockstep/engine"
	"lockstep/internal/project"
	"lockstep/internal/sft"
)

// dataset is rows that were tokenized and found to fit. It keeps neither them nor their tokens.
type dataset struct {
	rows     *project.Rows
	examples examples          // for sft and midtrain
	digest   [sha256.Size]byte // of the rows in order, in a job that is to train or has several ranks
	size
}

// examples tokenizes rows as they are needed.
type examples struct {
	job *Job
	*project.Rows
}

func (e examples) Example(index int) (sft.Example, error) {
	row, err := e.Row(index)
	if err != nil {
		return nil, err
	}
	example, err := e.job.encode(row)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", row.Position(), err)
	}
	return example, nil
}

// dataDigest covers the training rows and the held-out rows as they were parsed, so it does not depend on
// how they were saved.
func (j *Job) dataDigest() string {
	sum := sha256.Sum256(slices.Concat(j.train.digest[:], j.heldOut.digest[:]))
	return hex.EncodeToString(sum[:])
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

// first returns so many of the rows, with the size and digest of all.
func (d dataset) first(rows int) dataset {
	d.rows = d.rows.First(rows)
	d.examples.Rows = d.rows
	return d
}

// tokenize measures the rows, on every core, and adds those that cannot be used to problems.
func (j *Job) tokenize(ctx context.Context, rows *project.Rows, problems *project.Problems) dataset {
	type measured struct {
		size
		digest   [sha256.Size]byte
		position string
		err      error
	}
	d, digests := dataset{rows: rows, examples: examples{j, rows}}, sha256.New()
	for m, err := range project.Map(rows, func(row *project.Row) (m measured) {
		if m.size, m.err = j.measure(row); m.err != nil {
			m.position = row.Position()
		}
		if j.trains() && !j.static || j.team != nil {
			m.digest = row.Digest()
		}
		return m
	}) {
		if err = cmp.Or(err, m.err); err != nil {
			problems.Add(m.position, err)
		}
		if ctx.Err() != nil {
			break
		}
		d.add(m.size)
		digests.Write(m.digest[:])
	}
	digests.Sum(d.digest[:0])
	return d
}

func (j *Job) measure(row *project.Row) (_ size, err error) {
	if j.env != nil {
		if row, err = j.env.goalRow(row); err != nil {
			return size{}, err
		}
	}
	if j.format == nil {
		s := j.estimate(row)
		return s, j.checkLength(s.longest, "an estimated ")
	}
	example, err := j.encode(row)
	if err != nil {
		return size{}, err
	}
	s := sizeOf(example)
	return s, errors.Join(j.checkLength(s.longest, ""), j.checkTokens(example))
}

func (j *Job) tools(row *project.Row) json.RawMessage {
	if j.hasEnvironment() {
		return nil // they are known once an episode has begun
	}
	return j.harness.Tools(row)
}

// encode returns a row's sequences: where replies are sampled, just its prompt.
func (j *Job) encode(row *project.Row) (sft.Example, error) {
	if j.Config.DatasetType == project.Midtrain {
		window, _ := j.window()
		tokens, err := j.format.Document(row.Text)
		return sft.Document(tokens, window), err
	}
	options := j.template()
	options.Tools = j.tools(row)
	if j.samples() {
		if err := j.format.Check(options); err != nil {
			return nil, err
		}
		prompt, err := j.format.Encode(row.Messages, options)
		return sft.Example{{Tokens: prompt}}, err
	}
	if len(row.Messages) > manyMessages {
		if whole, err := j.format.Encode(row.Messages, options); err == nil {
			if err := j.checkLength(len(whole)-closingTokens, "about "); err != nil {
				return nil, err
			}
		}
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

// Finding a conversation's targets takes time in the square of its turns, so one of manyMessages is measured
// first. Up to closingTokens follow its last target, and are not trained.
const (
	manyMessages  = 64
	closingTokens = 16
)

// These are typical of English and code under the tokenizers of chat models.
const (
	bytesPerToken    = 4
	tokensPerMessage = 5
)

// estimate guesses a row's size without a tokenizer.
func (j *Job) estimate(row *project.Row) size {
	bytes := len(row.Text) + len(j.tools(row))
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
