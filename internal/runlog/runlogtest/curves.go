package runlogtest

import (
	"math"
	"math/rand/v2"

	"lockstep/internal/metrics"
)

const stepSeconds = 6

// skill is the chance of a right answer after so many steps.
func (r *Run) skill(step int) float64 {
	pace := 3 * math.Sqrt(r.o.LearningRate/1e-4)
	return 0.92 - 0.72*math.Exp(-pace*float64(step)/float64(max(r.o.Planned, 1)))
}

func (r *Run) stepLine(random *rand.Rand, episodes []metrics.Episode) object {
	noisy := func(value float64) float64 { return value * (1 + 0.08*random.NormFloat64()) }
	skill, seconds := r.skill(r.Step), noisy(stepSeconds)
	line := object{
		"step": r.Step, "epoch": 1, "loss": noisy(2.5 * (1 - skill)), "grad_norm": noisy(1.2 - skill), "learning_rate": r.o.LearningRate,
		"step_seconds": seconds, "time": r.started.Unix() + int64(r.Step*stepSeconds), "memory_bytes": int64(3e9 + noisy(2e8)),
	}
	if len(episodes) == 0 {
		line["tokens_trained"] = int(noisy(4000))
		return line
	}
	line["loss"], line["kl"], line["entropy"] = 0.02*random.NormFloat64(), noisy(0.05*skill*skill), noisy(1.3-skill)
	line["logprob_gap"], line["sample_seconds"], line["groups"] = 0, 0.7*seconds, r.o.Groups
	r.addTotals(line, episodes)
	return line
}

func (r *Run) addTotals(line object, episodes []metrics.Episode) {
	var mean, square float64
	var tokens, truncated, turns int
	rewards, varied := map[string]metrics.Number{}, map[int]bool{}
	count := float64(len(episodes))
	for _, e := range episodes {
		mean += float64(e.Reward) / count
		square += float64(e.Reward*e.Reward) / count
		for name, value := range e.Rewards {
			rewards[name] += value / metrics.Number(count)
		}
		for _, sampled := range e.Sequences[0].Mask {
			tokens += sampled
		}
		if turns += e.Turns; e.Truncated {
			truncated++
		}
		if e.Advantage != 0 {
			varied[e.Group] = true
		}
	}
	line["reward_mean"], line["reward_std"] = metrics.Number(mean), metrics.Number(math.Sqrt(max(square-mean*mean, 0)))
	line["rewards"], line["uniform_groups"] = rewards, r.o.Groups-len(varied)
	line["episodes"], line["tokens_sampled"], line["truncated"], line["turns"] = len(episodes), tokens, truncated, turns
	line["stats"] = metrics.Stats{"train/task_reward/avg": metrics.Number(mean)}
}

func (r *Run) report(step int) object {
	name, value := "reward_mean", r.skill(step)
	if r.o.Type != "rl" {
		name, value = "loss", 2.6*(1-value)
	}
	interval := object{"value": value, "low": value - 0.05, "high": value + 0.05}
	return object{"file": "val.jsonl", "rows": 64, name: value, "intervals": object{name: interval}}
}
