package infer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"lockstep/internal/console"
	"lockstep/internal/datafile"
	"lockstep/internal/hub"
	"lockstep/model/chat"
)

// Input is rows for a model.
type Input struct {
	Model     string
	Reader    io.Reader
	Name      string    // of Reader: for errors, and its extension marks CSV
	Thinking  *bool     // enable_thinking for the chat template
	Downloads io.Writer // for their progress
}

// encoder turns rows into a model's tokens.
type encoder struct {
	Input
	dir    string
	format func() (*chat.Format, error)
}

func newEncoder(ctx context.Context, in Input) (*encoder, error) {
	dir, err := hub.Resolve(ctx, in.Model, hub.Options{SkipWeights: true, Progress: in.Downloads})
	if err != nil {
		return nil, err
	}
	format := sync.OnceValues(func() (*chat.Format, error) { return chat.Load(dir) })
	return &encoder{Input: in, dir: dir, format: format}, nil
}

// row is a record of the input. Of several forms, the first one here is used.
type row struct {
	Tokens   []*int32        `json:"tokens"` // pointers, or a null would pass for token 0
	Messages []chat.Message  `json:"messages"`
	Tools    json.RawMessage `json:"tools"`
	Text     *string         `json:"text"`
}

const rowShape = `a row is an object with "tokens" (a list of ids), "messages" (a list of messages) or "text" (a string)`

func parseRow(record datafile.Record) (r row, err error) {
	if record.Cells {
		return parseCells(record.JSON)
	}
	if err := json.Unmarshal(record.JSON, &r); err != nil {
		return r, explainJSON(err)
	}
	if !jsontext.Value(record.JSON).IsValid(jsontext.AllowInvalidUTF8(true)) {
		return r, errors.New("a key appears twice in one object: remove one")
	}
	return r, nil
}

// parseCells takes a row of CSV, whose values are all text.
func parseCells(object []byte) (r row, err error) {
	var cells map[string]*string
	if err := json.Unmarshal(object, &cells); err != nil {
		return r, err
	}
	r.Text = cells["text"]
	for _, list := range []struct {
		column string
		into   any
	}{{"tokens", &r.Tokens}, {"messages", &r.Messages}, {"tools", &r.Tools}} {
		if cell := cells[list.column]; cell != nil {
			if err := json.Unmarshal([]byte(*cell), list.into); err != nil {
				return r, fmt.Errorf("the column %s must hold a list as JSON, as json.dumps writes it: %w", list.column, err)
			}
		}
	}
	return r, nil
}

func (e *encoder) encode(record datafile.Record) ([]int32, error) {
	r, err := parseRow(record)
	if err != nil {
		return nil, err
	}
	if r.Tokens != nil {
		return r.ids()
	}
	if len(r.Messages) == 0 && r.Text == nil {
		return nil, errors.New(rowShape)
	}
	format, err := e.format()
	if err != nil {
		return nil, err
	}
	if len(r.Messages) > 0 {
		return format.Encode(r.Messages, chat.Options{Tools: r.Tools, Thinking: e.Thinking})
	}
	// An empty list is not null in JSON.
	return append([]int32{}, format.Tokenizer().Encode(*r.Text)...), nil
}

func (r row) ids() ([]int32, error) {
	tokens := make([]int32, len(r.Tokens))
	for i, token := range r.Tokens {
		if token == nil || *token < 0 {
			return nil, fmt.Errorf("tokens[%d] is not a token id: ids are whole numbers from 0", i)
		}
		tokens[i] = *token
	}
	return tokens, nil
}

func explainJSON(err error) error {
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("unexpected %s: %s", mismatch.Value, rowShape)
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not JSON (%w): on one line, %s", err, rowShape)
	}
	return err
}

// each calls use with each row's tokens, and stops at the first error, to which it adds the row's place.
func (e *encoder) each(ctx context.Context, use func(tokens []int32) error) error {
	for record, err := range datafile.Stream(e.Reader, e.Name) {
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		tokens, err := e.encode(record)
		if err == nil {
			err = use(tokens)
		}
		if err != nil {
			return fmt.Errorf("%s:%d: %w", e.Name, record.Line, err)
		}
	}
	return nil
}

// Tokenize writes a line {"tokens": [...]} for each row, as soon as it is read.
func Tokenize(ctx context.Context, in Input, out io.Writer) error {
	e, err := newEncoder(ctx, in)
	if err != nil {
		return err
	}
	return e.each(ctx, func(tokens []int32) error {
		return console.WriteJSON(out, map[string][]int32{"tokens": tokens})
	})
}
