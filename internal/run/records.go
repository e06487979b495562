package run

import (
	"math"

	"lockstep/grpo"
	"lockstep/internal/metrics"
	"lockstep/internal/sft"
)

func sftMetrics(s sft.Step) metrics.Step {
	return metrics.Step{
		Step:          s.Number,
		Epoch:         s.Epoch,
		Loss:          metrics.Number(s.Loss),
		GradNorm:      metrics.Number(s.GradNorm),
		LearningRate:  metrics.Number(s.LearningRate),
		StepSeconds:   metrics.Number(s.Duration.Seconds()),
		TokensTrained: s.Targets,
	}
}

func (j *Job) rlMetrics(s grpo.Step) metrics.Step {
	var staleness *metrics.Staleness
	if j.staleness() > 0 {
		staleness = &metrics.Staleness{Mean: metrics.Number(s.Staleness.Mean), Max: s.Staleness.Max}
	}
	return metrics.Step{
		Step:         s.Number,
		Epoch:        s.Epoch,
		Loss:         metrics.Number(s.Loss),
		GradNorm:     metrics.Number(s.GradNorm),
		LearningRate: metrics.Number(s.LearningRate),
		StepSeconds:  metrics.Number(s.Duration.Seconds()),
		RL: &metrics.RL{
			RewardMean:    metrics.Number(s.RewardMean),
			Rewards:       metrics.Numbers(s.RewardMeans),
			RewardStd:     metrics.Number(s.RewardStd),
			Entropy:       metrics.Number(s.Entropy),
			Groups:        len(s.Groups),
			UniformGroups: s.UniformGroups,
			TokensSampled: s.TokensSampled,
			LogprobGap:    metrics.Number(min(s.LogprobGap, math.MaxFloat32)), // infinity would read as null
			Reused:        metrics.Number(s.Reused),
			KL:            metrics.Number(s.KL),
			Episodes:      s.Episodes,
			Truncated:     s.Truncated,
			Unscored:      s.Unscored,
			FailedRewards: s.FailedRewards,
			SampleSeconds: metrics.Number(s.Sampling.Seconds()),
			Turns:         s.Turns,
			ToolCalls:     s.ToolCalls,
			ToolErrors:    s.ToolErrors,
			TimedOut:      s.TimedOut,
			TeacherKL:     j.ifDistilling(s.TeacherKL),
			Updates:       s.Updates,
			Subagents:     s.Children,
			Staleness:     staleness,
		},
	}
}

func (j *Job) episodeRecords(s grpo.Step) []metrics.Episode {
	var records []metrics.Episode
	for number, group := range s.Groups {
		for _, episode := range group.Episodes {
			records = append(records, metrics.Episode{Step: s.Number, Group: number, Row: group.Name, Trajectory: j.trajectoryRecord(episode)})
		}
	}
	return records
}

func (j *Job) trajectoryRecord(episode grpo.Episode) metrics.Trajectory {
	record := metrics.Trajectory{
		ID:            episode.ID,
		FinishMessage: episode.Message,
		ErrorMessage:  episode.Error,
		Messages:      episode.Messages,
		Rewards:       metrics.Numbers(episode.Rewards),
		Reward:        metrics.Number(episode.Total),
		Errors:        errorTexts(episode.Errors),
		Advantage:     metrics.Number(episode.Advantage),
		Truncated:     episode.Truncated,
		TimedOut:      episode.TimedOut,
		Turns:         episode.Turns,
		ToolErrors:    errorTexts(episode.ToolErrors),
		TeacherKL:     j.ifDistilling(episode.TeacherKL),
		Sequences:     j.sequenceRecords(episode.Sequences),
	}
	for _, child := range episode.Children {
		record.Children = append(record.Children, j.trajectoryRecord(child))
	}
	return record
}

func (j *Job) ifDistilling(value float64) *metrics.Number {
	if j.teacher == nil {
		return nil
	}
	return new(metrics.Number(value))
}

func (j *Job) sequenceRecords(sequences []grpo.Sequence) []metrics.Sequence {
	records := make([]metrics.Sequence, len(sequences))
	for i, sequence := range sequences {
		records[i] = metrics.Sequence{Tokens: sequence.Tokens, Mask: bits(sequence.Mask), Logprobs: sequence.Logprobs, Untrained: bits(sequence.Untrained)}
		if j.staleness() > 0 {
			records[i].Versions = sequence.Versions
		}
	}
	return records
}

func bits(flags []bool) []int {
	numbers := make([]int, len(flags))
	for i, set := range flags {
		if set {
			numbers[i] = 1
		}
	}
	return numbers
}

func errorTexts(errs []error) []string {
	var texts []string
	for _, err := range errs {
		texts = append(texts, err.Error())
	}
	return texts
}
