package run

import (
	"errors"
	"fmt"
	"strings"

	"lockstep/engine"
)

// inSettings rewrites a refusal for lack of memory, so that it names the settings of role that would make the job fit.
func (j *Job) inSettings(err error, role string) error {
	refusal, ok := errors.AsType[*engine.MemoryError](err)
	if !ok {
		return err
	}
	usable := engine.MemoryError{Least: refusal.Least}
	for _, r := range refusal.Remedies {
		// An adapter that exists already has its shape.
		if r.Rank == 0 && r.Targets == nil || role == "model" && j.loaded == nil {
			usable.Remedies = append(usable.Remedies, r)
		}
	}
	return errors.New(usable.Explain(func(r engine.Remedy) string { return j.spellRemedy(r, role) }))
}

func (j *Job) spellRemedy(r engine.Remedy, role string) string {
	var changes []string
	set := func(key string, value any) { changes = append(changes, fmt.Sprint(j.key(key), "=", value)) }
	if r.Quantize != "" {
		set(role+".quantize", r.Quantize)
	}
	if r.Rank > 0 {
		set("model.qlora_rank", r.Rank)
	}
	if r.Targets != nil {
		set("model.lora_targets", strings.Join(r.Targets, ","))
	}
	switch {
	case r.Context == 0:
	case j.samples() && j.longestRow() < r.Context:
		set(windowSetting, r.Context)
	default:
		changes = append(changes, fmt.Sprintf("sequences of at most %d tokens", r.Context))
	}
	return strings.Join(changes, " ")
}
