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
		for i := 0; i < len(some) && r.finished != nil; i++ {
			r.finished(some[i])
		}
	}
	return nil
}

// consultTeacher has the teacher score the sampled tokens, in the contexts and at the temperature of the policy.
func (r roller) consultTeacher(ctx context.Context, groups []Group) error {
	var data []engine.Datum
	for _, group := range groups {
		for _, episode := range group.Episodes {
			for _, sequence := range episode.Sequences {
				data = append(data, sequence.datum(r.Temperature))
			}
		}
	}
	logprobs, err := r.Teacher.Score(ctx, data)
	if err != nil {
		return fmt.Errorf("the teacher: %w", err)
	}
	for _, group := range groups {
		for i := range group.Episodes {
			episode := &group.Episodes[i]
			episode.setTeacher(logprobs[:len(episode.Sequences)])
			logprobs = logprobs[len(episode.Sequences):]
			if !finite(episode.TeacherKL) {
				return errors.New("the teacher's logprobs are not finite: its weights are damaged")
			}
		}
	}
	return nil
}

// setTeacher takes the teacher's logprobs for each of the episode's sequences.
func (e *Episode) setTeacher(logprobs [][]float32) {
	var sum float64
	for i := range e.Sequences {
		e.Sequences[i].teacher = logprobs[i]
		for _, divergence := range e.Sequences[i].divergences() {
			sum += divergence
		}
	}
	e.TeacherKL = sum / float64(max(e.sampledTokens(), 1))
}

// divergences returns the sampler's logprob less the teacher's for each sampled token, or none without a teacher.
func (s Sequence) divergences() []float64 {
	sampled := s.sampledLogprobs()
	divergences := make([]float64, len(s.teacher))
	for i, teacher := range s.teacher {
		divergences[i] = float64(sampled[i]) - float64(teacher)
	}
	return divergences
}
