package run

import (
	"math"
	"slices"
	"strings"
	"time"

	"lockstep/grpo"
	"lockstep/internal/metrics"
)

// trajectories returns the groups' episodes and all their descendants.
func trajectories(groups ...grpo.Group) (all []grpo.Episode) {
	for _, group := range groups {
		for _, root := range group.Episodes {
			for episode := range root.Tree() {
				all = append(all, *episode)
			}
		}
	}
	return all
}

// scopedStats writes Platoon's keys under "train/" or "eval/".
type scopedStats struct {
	metrics.Stats
	scope string
}

func (s scopedStats) set(key string, value float64) { s.Stats[s.scope+"/"+key] = metrics.Number(value) }

// mean records the mean of so many values.
func (s scopedStats) mean(key string, value float64, count int) {
	s.set(key, value)
	s.set(key+"__count", float64(count))
}

// spread records the mean, the least and the largest of some values, if there are any.
func (s scopedStats) spread(key string, values []float64) {
	if len(values) > 0 {
		s.set(key+"/avg", average(values))
		s.set(key+"/min", slices.Min(values))
		s.set(key+"/max", slices.Max(values))
	}
}

func average(values []float64) float64 {
	var sum float64
	for _, value := range values {
		sum += value
	}
	return sum / float64(len(values))
}

func valuesOf(episodes []grpo.Episode, value func(grpo.Episode) float64) []float64 {
	values := make([]float64, len(episodes))
	for i, episode := range episodes {
		values[i] = value(episode)
	}
	return values
}

// ofRoots records a value over all rollouts, and over each group's mean, best and worst.
func (s scopedStats) ofRoots(key string, groups []grpo.Group, value func(grpo.Episode) float64) {
	var all, means, best, worst []float64
	for _, group := range groups {
		values := valuesOf(group.Episodes, value)
		all, means = append(all, values...), append(means, average(values))
		best, worst = append(best, slices.Max(values)), append(worst, slices.Min(values))
	}
	s.spread(key, all)
	s.spread(key+"_at_k_mean", means)
	s.spread(key+"_at_k_max", best)
	s.spread(key+"_at_k_min", worst)
}

// ofTrajectories records a value over roots and sub-agents alike.
func (s scopedStats) ofTrajectories(key string, all []grpo.Episode, value func(grpo.Episode) float64) {
	s.spread(key, valuesOf(all, value))
	s.set(key+"_mask", float64(len(all)))
}

// rolloutStats describes the scored rollouts, whether or not they were trained on, and counts the others.
func rolloutStats(scope string, groups []grpo.Group) scopedStats {
	s := scopedStats{metrics.Stats{}, scope}
	var scored []grpo.Group
	var seconds []float64
	rollouts, failed := 0, 0
	for _, group := range groups {
		seconds = append(seconds, slices.Max(valuesOf(group.Episodes, func(e grpo.Episode) float64 { return e.Duration.Seconds() })))
		kept := slices.DeleteFunc(slices.Clone(group.Episodes), func(e grpo.Episode) bool { return math.IsNaN(e.Total) })
		rollouts, failed = rollouts+len(group.Episodes), failed+len(group.Episodes)-len(kept)
		if len(kept) > 0 {
			scored = append(scored, grpo.Group{Episodes: kept})
		}
	}
	s.mean("rollout_time", average(seconds), len(seconds))
	s.mean("failed_rollouts", float64(failed)/float64(rollouts), rollouts)
	s.set("task_reward_mask", float64(rollouts-failed))
	s.set("task_reward_at_k_mask", float64(len(scored)))
	s.ofRoots("task_reward", scored, func(e grpo.Episode) float64 { return e.Total })
	all := trajectories(scored...)
	s.addLengths(all)
	for _, name := range rewardNames(all) {
		key, value := "reward/"+strings.TrimPrefix(name, "reward/"), func(e grpo.Episode) float64 { return e.Rewards[name] }
		s.ofRoots("root_"+key, scored, value)
		s.ofTrajectories(key, all, value)
	}
	return s
}

func (s scopedStats) addLengths(all []grpo.Episode) {
	s.ofTrajectories("num_steps", all, func(e grpo.Episode) float64 { return float64(e.Turns) })
	for side, tokens := range map[string]func(grpo.Episode) int{
		"input":  func(e grpo.Episode) int { return e.TokensRead },
		"output": grpo.Episode.SampledTokens,
	} {
		s.ofTrajectories("num_"+side+"_tokens", all, func(e grpo.Episode) float64 { return float64(tokens(e)) })
		s.ofTrajectories("avg_"+side+"_tokens_per_step", all, func(e grpo.Episode) float64 { return float64(tokens(e)) / float64(max(e.Turns, 1)) })
	}
}

func rewardNames(episodes []grpo.Episode) (names []string) {
	for _, episode := range episodes {
		for name := range episode.Rewards {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s scopedStats) addDrift(d grpo.Drift) {
	for key, value := range map[string]float64{
		"kl_sample_train_v1":     d.Mean,
		"kl_sample_train_v2":     d.HalfSquare,
		"entropy":                d.Entropy,
		"importance_weight_mean": d.RatioMean,
		"importance_weight_std":  d.RatioDeviation,
		"importance_weight_min":  d.RatioMin,
		"importance_weight_max":  d.RatioMax,
		"clip_frac_low":          d.ClippedLow,
		"clip_frac_high":         d.ClippedHigh,
		"clip_frac_total":        d.ClippedLow + d.ClippedHigh,
	} {
		s.mean("optim/"+key, value, 1)
	}
}

func (t *training) stepStats(step grpo.Step) metrics.Stats {
	s := rolloutStats(trainScope, step.Groups)
	s.mean("stale_rollouts", 0, step.Episodes) // none is ever discarded
	s.mean("total_datums_per_batch", float64(step.Data), 1)
	s.mean("update_weights_time", (step.Duration - step.Sampling).Seconds(), 1)
	if step.Drift.Tokens > 0 {
		s.addDrift(step.Drift)
		s.mean("optim/grad_norm", step.GradNorm, step.Updates)
	}
	for key, value := range map[string]float64{
		"train/step":           float64(step.Number),
		"train/epoch":          float64(step.Number / t.plan.StepsPerEpoch()),
		"progress/done_frac":   float64(step.Number) / float64(step.Steps),
		"optim/lr":             step.LearningRate,
		"timing/batch_total":   step.Duration.Seconds(),
		"time/elapsed_seconds": time.Since(t.began).Seconds(),
		"time/step":            float64(step.Number),
	} {
		s.Stats[key] = metrics.Number(value)
	}
	return s.Stats
}

func evalStats(groups []grpo.Group, took time.Duration) metrics.Stats {
	s := rolloutStats(evalScope, groups)
	s.set("time", took.Seconds())
	s.set("num_tasks", float64(len(groups)))
	return s.Stats
}
