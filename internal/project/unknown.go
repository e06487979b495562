package project

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// reportUnknown must come after every valid key has been asked for.
func (s *settings) reportUnknown() {
	unknown := 0
	for _, key := range s.order {
		e := s.entries[key]
		switch {
		case s.isSection(key):
			if s.isMisshapen(key) {
				s.fail(key, "is a section: put its keys on indented lines below it, or write %s.KEY=value", key)
			}
		case s.known[key]:
		case unknown >= maxListed: // it will only be counted, and a suggestion takes time
			s.problems.Add(e.position, fmt.Errorf("unknown key %.100q", withoutSecret(key)))
		default:
			unknown++
			s.problems.Add(e.position, fmt.Errorf("unknown key %.100q: did you mean %s?", withoutSecret(key), s.name(s.suggest(key))))
		}
	}
}

// withoutSecret cuts what follows api_key, where a slip in the punctuation has joined the value to it.
func withoutSecret(text string) string {
	if start, rest, found := strings.Cut(text, "api_key"); found && len(rest) > 1 {
		return start + "api_key..."
	}
	return text
}

// suggest prefers a key that was put in the wrong section, or that goes by another name elsewhere,
// to one that is merely spelled alike.
func (s *settings) suggest(key string) string {
	leaf := key[strings.LastIndex(key, ".")+1:]
	if usual := usualName(leaf); usual != "" {
		return usual
	}
	if strings.HasPrefix(key, "evals.") && !s.known[strings.TrimSuffix(key, "."+leaf)] {
		return evalKey(0) + "." + leaf + " (entries count from 0, without gaps)"
	}
	best, bestDistance := "", math.MaxInt
	for _, name := range slices.Concat(s.sections, slices.Sorted(maps.Keys(s.known))) {
		if strings.HasPrefix(name, "data.columns.") || strings.HasPrefix(name, envOptions+".") { // these are whatever was written
			continue
		}
		d := min(distance(key, name), 1+2*distance(leaf, name[strings.LastIndex(name, ".")+1:]))
		if d < bestDistance {
			best, bestDistance = name, d
		}
	}
	return best
}

func usualName(leaf string) string {
	switch leaf {
	case "lr":
		return "trainer.learning_rate"
	case "epochs", "num_train_epochs":
		return "trainer.num_epochs"
	case "r", "rank":
		return "model.qlora_rank"
	case "alpha":
		return "model.qlora_alpha"
	case "target_modules":
		return "model.lora_targets"
	case "kl", "kl_coef":
		return "algorithm.kl_penalty_coef"
	case "num_steps":
		return "trainer.max_steps"
	case "num_generations", "rollouts_per_task":
		return "data.group_size"
	case "lambda", "lam":
		return "algorithm.gae_lambda"
	case "max_grad_norm":
		return "trainer.grad_clip"
	}
	return ""
}
