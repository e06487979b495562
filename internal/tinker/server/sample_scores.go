package server

import (
	"cmp"
	"context"
	"math"
	"slices"

	"lockstep/engine"
	"lockstep/internal/host"
	"lockstep/internal/tinker/wire"
)

// checkScoring checks what a sample asks for beside its completions, and counts its cells.
func (s *Server) checkScoring(job *sampling) error {
	asked, rows := job.asked, len(job.asked.Prompt)-1
	most := min(maxTopK, s.engine.Config().Vocab, s.engine.Memory().MaxRows)
	if ks := []int{asked.PromptTopK, asked.SampleTopK, asked.PromptDraws}; slices.Min(ks) < 0 || slices.Max(ks) > most {
		return invalid("topk_prompt_logprobs, topk_sample_logprobs and prompt_alt_tokens_k are %v: each must be from 0 to %d", ks, most)
	}
	if asked.PromptLastN < 0 || asked.PromptLastN > rows {
		return invalid("prompt_logprobs_last_n is %d, but the prompt has %d tokens after its first", asked.PromptLastN, rows)
	}
	job.cells = len(asked.Prompt)*(asked.PromptTopK+asked.PromptDraws) + job.request.Samples*job.request.MaxTokens*asked.SampleTopK
	if asked.PromptLogprobs {
		job.cells += len(asked.Prompt)
	}
	if t := asked.PromptTargets; t != nil {
		if err := s.checkPromptTargets(t, rows); err != nil {
			return err
		}
		job.cells += len(t.Ints)
	}
	if job.cells > maxCells {
		return invalid("the result could hold %d logprobs, but the limit is %d: lower k, num_samples or max_tokens", job.cells, maxCells)
	}
	return nil
}

func (s *Server) checkPromptTargets(t *wire.Tensor, wantedRows int) error {
	rows, _, err := t.Dims()
	if err != nil {
		return invalid("target_prompt_logprobs: %v", err)
	}
	if t.Ints == nil || len(t.Shape) != 2 || rows != wantedRows {
		return invalid("target_prompt_logprobs must be int64, with a row for each of the %d prompt tokens after the first", wantedRows)
	}
	return s.checkTargetTokens("target_prompt_logprobs", t.Ints)
}

// addScores adds what was asked for beside the completions. A prompt is scored at temperature 1.
func (job *sampling) addScores(ctx context.Context, weights *host.Sampler, result *wire.SampleResult) error {
	for _, add := range []func(context.Context, *host.Sampler, *wire.SampleResult) error{
		job.addPromptDraws, job.addPromptLogprobs, job.addPromptTop, job.addPromptTargets, job.addSampleTop,
	} {
		if err := add(ctx, weights, result); err != nil {
			return err
		}
	}
	return nil
}

// lastTokens returns a datum whose targets are the last so many tokens.
func lastTokens(tokens []int32, count int) engine.Datum {
	d := engine.Datum{Tokens: tokens, Mask: make([]bool, len(tokens))}
	for i := len(tokens) - count; i < len(tokens); i++ {
		d.Mask[i] = true
	}
	return d
}

func (job *sampling) scoredPrompt() engine.Datum {
	return lastTokens(job.asked.Prompt, cmp.Or(job.asked.PromptLastN, len(job.asked.Prompt)-1))
}

func (job *sampling) addPromptLogprobs(ctx context.Context, weights *host.Sampler, result *wire.SampleResult) error {
	if !job.asked.PromptLogprobs {
		return nil
	}
	scored, err := weights.Score(ctx, []engine.Datum{job.scoredPrompt()})
	if err != nil {
		return err
	}
	unscored := slices.Repeat([]float32{float32(math.NaN())}, len(job.asked.Prompt)-len(scored[0]))
	result.PromptLogprobs = append(unscored, scored[0]...)
	return nil
}

func (job *sampling) addPromptTop(ctx context.Context, weights *host.Sampler, result *wire.SampleResult) error {
	if job.asked.PromptTopK == 0 {
		return nil
	}
	top, err := likeliest(ctx, weights, job.scoredPrompt(), job.asked.PromptTopK)
	result.PromptTop = append(make(wire.Top, len(job.asked.Prompt)-len(top)), top...)
	return err
}

// addSampleTop uses the request's temperature, as the samples' own logprobs do.
func (job *sampling) addSampleTop(ctx context.Context, weights *host.Sampler, result *wire.SampleResult) (err error) {
	if job.asked.SampleTopK == 0 {
		return nil
	}
	for i, sequence := range result.Sequences {
		d := lastTokens(slices.Concat(job.request.Prompt, sequence.Tokens), len(sequence.Tokens))
		d.Temperature = job.request.Temperature
		if result.Sequences[i].Top, err = likeliest(ctx, weights, d, job.asked.SampleTopK); err != nil {
			return err
		}
	}
	return nil
}

func likeliest(ctx context.Context, weights *host.Sampler, d engine.Datum, k int) (wire.Top, error) {
	rows, err := weights.Top(ctx, d, k)
	top := make(wire.Top, len(rows))
	for i, row := range rows {
		top[i] = make([]wire.Alternative, len(row))
		for j, alternative := range row {
			top[i][j] = wire.Alternative(alternative)
		}
	}
	return top, err
}

// addPromptTargets scores the stored cells only: unlike a loss's input, a sparse tensor here asks for no others.
func (job *sampling) addPromptTargets(ctx context.Context, weights *host.Sampler, result *wire.SampleResult) error {
	t := job.asked.PromptTargets
	if t == nil {
		return nil
	}
	d := engine.Datum{Tokens: job.asked.Prompt, Targets: []engine.Target{}}
	for row := range t.Shape[0] {
		start, end := row*t.Shape[1], (row+1)*t.Shape[1]
		if t.RowStarts != nil {
			start, end = t.RowStarts[row], t.RowStarts[row+1]
		}
		for _, token := range t.Ints[start:end] {
			if token != wire.NoTarget {
				d.Targets = append(d.Targets, engine.Target{Position: int(row), Token: int32(token)})
			}
		}
	}
	scored, err := weights.Score(ctx, []engine.Datum{d})
	if err != nil {
		return err
	}
	result.TargetLogprobs = &wire.Tensor{Floats: scatter(scored[0], t.Ints), Shape: t.Shape, RowStarts: t.RowStarts, Columns: t.Columns}
	return nil
}

// addPromptDraws samples after each prefix in turn. The prefixes are cached, so each costs one decode step.
func (job *sampling) addPromptDraws(ctx context.Context, weights *host.Sampler, result *wire.SampleResult) error {
	k, prompt := job.asked.PromptDraws, job.request.Prompt
	if k == 0 {
		return nil
	}
	shape := []int64{int64(len(prompt) - 1), int64(k)}
	tokens, logprobs := &wire.Tensor{Ints: []int64{}, Shape: shape}, &wire.Tensor{Shape: shape}
	for length := 1; length < len(prompt); length++ {
		draws, err := weights.Sample(ctx, engine.Request{
			Prompt: prompt[:length], Samples: k, MaxTokens: 1, Temperature: job.request.Temperature, Seed: job.request.Seed, Cache: true,
		})
		if err != nil {
			return err
		}
		for _, draw := range draws {
			tokens.Ints, logprobs.Floats = append(tokens.Ints, int64(draw.Tokens[0])), append(logprobs.Floats, draw.Logprobs[0])
		}
	}
	result.DrawnTokens, result.DrawnLogprobs = tokens, logprobs
	return nil
}
