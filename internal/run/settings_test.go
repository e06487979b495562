package run

import (
	"strings"
	"testing"
	"time"

	"lockstep/internal/project"
	"lockstep/model"
)

func samplingJob() *Job {
	return &Job{model: model.Config{MaxPositions: 4000}, Config: project.Config{
		DatasetType: project.RL,
		Data:        project.Data{BatchSize: 8, GroupSize: 4},
		Rollout:     project.Rollout{MaxContextWindow: 2000, MaxTurns: 1},
	}}
}

func TestATimeoutHoldsAnEvaluationToTheEpisodesOfAStep(t *testing.T) {
	for timeout, want := range map[time.Duration]int{0: 0, time.Minute: 32} {
		j := samplingJob()
		j.Config.Rollout.Timeout = timeout
		if got := j.rollout().MaxOpen; got != want {
			t.Errorf("with a timeout of %v, MaxOpen is %d, want %d", timeout, got, want)
		}
	}
}

func TestTruncationAdviceNamesWhatCanBeChanged(t *testing.T) {
	for want, change := range map[string]func(*Job){
		"raise rollout.max_context_window":    func(*Job) {},
		"raise rollout.max_tokens":            func(j *Job) { j.Config.Rollout.MaxTokens = 100 },
		"2000 (rollout.max_context_window)":   func(j *Job) { j.Config.Rollout.MaxTokens, j.Config.Rollout.MaxTurns = 100, 5 },
		"they can fill the teacher's context": func(j *Job) { j.teacher = &teacher{source: source{config: model.Config{MaxPositions: 500}}} },
	} {
		j := samplingJob()
		change(j)
		if got := j.truncationAdvice(); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}
