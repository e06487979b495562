package grpo

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"lockstep/engine"
)

// groupsPerConsultation trades shared prefixes and full batches against the wait for the first result.
const groupsPerConsultation = 32

// finishWithTeacher follows all sampling, because a teacher on the policy's engine would interrupt that.
func (r roller) finishWithTeacher(ctx context.Context, groups []Group) error {
	for some := range slices.Chunk(groups, groupsPerConsultation) {
		if err := r.consultTeacher(ctx, some); err != nil {
			return err
		}
		for _, group := range some {
			r.finished(group)
		}
	}
	return nil
}

// consultTeacher has the teacher score the sampled tokens, in the contexts and at the temperature of the policy.
func (r roller) consultTeacher(ctx context.Context, groups []Group) error {
	episodes := trajectories(groups...)
	var data []engine.Datum
	for _, episode := range episodes {
		for _, s := range episode.Sequences {
			data = append(data, engine.Datum{Tokens: s.Tokens, Mask: s.Mask, Temperature: float32(r.Temperature)})
		}
	}
	logprobs, err := r.Teacher.Score(ctx, data)
	if err != nil {
		return fmt.Errorf("the teacher: %w", err)
	}
	for _, episode := range episodes {
		episode.setTeacher(logprobs[:len(episode.Sequences)])
		logprobs = logprobs[len(episode.Sequences):]
		if !finite(episode.TeacherKL) {
			return errors.New("the teacher's logprobs are not finite: its weights are damaged")
		}
	}
	return nil
}

// setTeacher takes the teacher's logprobs of the sampled tokens, for each of the episode's sequences.
func (e *Episode) setTeacher(logprobs [][]float32) {
	var sum float64
	for i, unplaced := range logprobs {
		s := &e.Sequences[i]
		s.teacher = make([]float32, len(s.Tokens))
		for position, sampled := range s.Mask {
			if sampled {
				s.teacher[position], unplaced = unplaced[0], unplaced[1:]
				sum += s.divergence(position)
			}
		}
	}
	e.TeacherKL = sum / float64(max(e.SampledTokens(), 1))
}

// divergence returns the sampler's logprob of a token less the teacher's, or 0 without a teacher.
func (s Sequence) divergence(position int) float64 {
	if s.teacher == nil {
		return 0
	}
	return float64(s.Logprobs[position]) - float64(s.teacher[position])
}
