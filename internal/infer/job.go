package infer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"lockstep/engine"
	"lockstep/internal/console"
	"lockstep/internal/schedule"
	"lockstep/lora"
	"lockstep/model"
	"lockstep/model/chat"
)

// Options says what to compute for the rows.
type Options struct {
	Adapter     string // a PEFT folder, or ""
	Temperature float32
	Generate    *Generation // nil scores the rows
}

// Generation says how rows are continued.
type Generation struct {
	MaxTokens int // 0 means what the context leaves
	TopP      float32
	TopK      int
	Seed      uint64
	JSON      bool // write tokens and logprobs too
}

// Job is rows that were read and checked.
type Job struct {
	options Options
	model   model.Config
	format  *chat.Format  // for generating
	adapter *lora.Weights // nil for the base
	rows    [][]int32
	longest int
}

// Prepare reads all of the input. It fetches the model's small files, but not its weights.
func Prepare(ctx context.Context, in Input, o Options) (*Job, error) {
	e, err := newEncoder(ctx, in)
	if err != nil {
		return nil, err
	}
	j := &Job{options: o}
	if j.model, err = model.ReadConfig(e.dir); err != nil {
		return nil, err
	}
	if o.Adapter != "" {
		if j.adapter, err = lora.Read(o.Adapter, j.model.Sites()); err != nil {
			return nil, err
		}
	}
	if o.Generate != nil {
		if j.format, err = e.format(); err != nil {
			return nil, err
		}
	}
	if err := e.each(ctx, j.add); err != nil {
		return nil, err
	}
	return j, nil
}

func (j *Job) add(tokens []int32) error {
	positions, generating := j.model.MaxPositions, j.options.Generate != nil
	switch {
	case len(tokens) > positions:
		return fmt.Errorf("its %d tokens do not fit the model's context of %d: shorten it", len(tokens), positions)
	case generating && len(tokens) == positions:
		return fmt.Errorf("its %d tokens fill the model's context, and leave no room to generate: shorten it", len(tokens))
	case generating && len(tokens) == 0:
		return errors.New("it is empty, but a prompt needs at least one token")
	case len(tokens) > 0 && int(slices.Max(tokens)) >= j.model.Vocab:
		return fmt.Errorf("token %d is outside the model's vocabulary of %d", slices.Max(tokens), j.model.Vocab)
	}
	j.rows = append(j.rows, tokens)
	j.longest = max(j.longest, len(tokens))
	return nil
}

// Limits returns what the engine must have room for.
func (j *Job) Limits() engine.Limits {
	limits := engine.Limits{Context: max(j.longest, 2), Sequences: 1, Rank: 1, Inference: true}
	if j.adapter != nil {
		limits.Rank = j.adapter.Layout.Config.Rank
		limits.Targets = j.adapter.Layout.Config.Targets
		limits.Head = j.adapter.Layout.AdaptsHead()
	}
	if g := j.options.Generate; g != nil {
		room := j.model.MaxPositions - j.longest
		if g.MaxTokens > 0 {
			room = min(room, g.MaxTokens)
		}
		limits.Context = j.longest + room
		limits.Sequences = max(len(j.rows), 1)
	}
	return limits
}

// Run writes a result for each row.
func (j *Job) Run(ctx context.Context, e *engine.Engine, out io.Writer) (err error) {
	var snapshot *lora.Snapshot
	if j.adapter != nil {
		if snapshot, err = e.NewSnapshot(ctx, j.adapter); err != nil {
			return err
		}
		defer snapshot.Release()
	}
	if j.options.Generate != nil {
		return j.generate(ctx, e, snapshot, out)
	}
	return j.score(ctx, e, snapshot, out)
}

// rowsPerScore trades shared prefixes and full batches against the wait for the first result.
const rowsPerScore = 256

func (j *Job) score(ctx context.Context, e *engine.Engine, snapshot *lora.Snapshot, out io.Writer) error {
	type scored struct {
		Tokens   []int32   `json:"tokens"`
		Logprobs []float32 `json:"logprobs"`
	}
	for rows := range slices.Chunk(j.rows, rowsPerScore) {
		data := make([]engine.Datum, len(rows))
		for i, tokens := range rows {
			data[i] = engine.Datum{Tokens: tokens, Temperature: j.options.Temperature}
		}
		logprobs, err := e.Score(ctx, snapshot, data)
		if err != nil {
			return err
		}
		for i, tokens := range rows {
			if err := checkFinite(logprobs[i]); err != nil {
				return err
			}
			if err := console.WriteJSON(out, scored{tokens, append([]float32{}, logprobs[i]...)}); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkFinite(logprobs []float32) error {
	for _, logp := range logprobs {
		if math.IsNaN(float64(logp)) || math.IsInf(float64(logp), 0) {
			return fmt.Errorf("the model gave a logprob of %v: its weights or the adapter's are damaged", logp)
		}
	}
	return nil
}

// openRows is how far sampling may run ahead of the row that is to be written next.
const openRows = 2048

func (j *Job) generate(ctx context.Context, e *engine.Engine, snapshot *lora.Snapshot, out io.Writer) error {
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(openRows)
	previous := make(chan struct{})
	close(previous)
	for i := range j.rows {
		turn, written := previous, make(chan struct{})
		previous = written
		tasks.Go(func() error {
			completions, err := e.Sample(ctx, snapshot, j.request(i))
			if err != nil {
				return err
			}
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-turn:
			}
			if err := j.writeCompletion(out, j.request(i).Prompt, completions[0]); err != nil {
				return err
			}
			close(written)
			return nil
		})
	}
	return tasks.Wait()
}

func (j *Job) request(row int) engine.Request {
	g := j.options.Generate
	return engine.Request{
		Prompt:      j.rows[row],
		MaxTokens:   g.MaxTokens,
		Temperature: j.options.Temperature,
		TopP:        g.TopP,
		TopK:        g.TopK,
		Seed:        schedule.SamplingSeed(g.Seed, 0, row),
		Stop:        j.format.StopTokens(),
	}
}

func (j *Job) writeCompletion(out io.Writer, prompt []int32, c engine.Completion) error {
	if err := checkFinite(c.Logprobs); err != nil {
		return err
	}
	text := j.format.Completion(prompt, c.Tokens)
	if !j.options.Generate.JSON {
		_, err := fmt.Fprintln(out, console.Escape(text))
		return err
	}
	finish := "stop"
	if c.Truncated {
		finish = "length"
	}
	return console.WriteJSON(out, struct {
		Text     string    `json:"text"`
		Tokens   []int32   `json:"tokens"`
		Logprobs []float32 `json:"logprobs"`
		Finish   string    `json:"finish"`
	}{text, c.Tokens, c.Logprobs, finish})
}
