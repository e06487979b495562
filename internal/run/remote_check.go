package run

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"lockstep/internal/tinker/client"
	"lockstep/lora"
)

// serviceCheck gathers, each by its name, the settings that a service cannot follow.
type serviceCheck struct {
	*Job
	service  client.Service
	problems []error
}

func (c *serviceCheck) refuse(key, format string, args ...any) {
	c.problems = append(c.problems, fmt.Errorf("%s: %s %s", c.project.Position(key), c.key(key), fmt.Sprintf(format, args...)))
}

func (c *serviceCheck) studentModel() client.Model {
	if name := c.Config.Engine.Model; name != "" {
		if models := len(c.Config.Models); models > 1 {
			c.refuse("engine.model", "is one name, but model.path lists %d models: remove it, or run them one by one", models)
		}
		return c.offered("engine.model", name, "")
	}
	return c.offered("model.path", c.Config.Model.Path, "; if one of those is the same model, name it as engine.model")
}

func (c *serviceCheck) teacherModel(student client.Model) client.Model {
	if !c.teacherNeedsEngine() {
		return student
	}
	return c.offered("teacher.path", c.teacher.name, "; the teacher runs there too")
}

// offered finds a model among the service's. One that lists none is left to refuse it itself.
func (c *serviceCheck) offered(key, name, advice string) client.Model {
	names := slices.Sorted(maps.Keys(c.service.Contexts))
	if i := slices.IndexFunc(names, func(other string) bool { return other == name || sameFolder(other, name) }); i >= 0 {
		name = names[i]
	} else if len(names) > 0 {
		c.refuse(key, "is %s, but %s offers %.1000s%s", name, c.Config.Engine.URL, strings.Join(names, ", "), advice)
	}
	most, less := c.service.Contexts[name], ""
	if c.service.Lockstep == nil && c.scoresWithSampler() {
		most, less = most-1, ", once a token is kept for scoring"
	}
	if most > 0 && most < c.context() {
		key, advice := windowSetting, "lower it or rollout.max_tokens"
		if !c.samples() {
			key, advice = "data.train_file", "shorten the rows"
		}
		c.refuse(key, "gives sequences of up to %d tokens, but the service's context is %d%s: %s", c.context(), most, less, advice)
	}
	return client.Model{Name: name, Context: c.context(), Vocab: c.model.Vocab}
}

// scoresWithSampler reports whether the job needs logprobs from other weights than a trainer's. The protocol gives
// those only for the prompt of a sample, which must have room for a token.
func (c *serviceCheck) scoresWithSampler() bool {
	if !c.samples() {
		return c.heldOut.rows.Len() > 0
	}
	return c.teacher != nil || c.trains() && c.objective().KLPenalty > 0
}

// adapter returns where the service has an adapter. The protocol cannot send one.
func (c *serviceCheck) adapter(key, dir string, weights *lora.Weights) client.Saved {
	if weights == nil {
		return client.Saved{}
	}
	from, err := readOrigin(dir)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && from.Digest != adapterDigest(weights):
		c.refuse(key, "is %s, which is only on this machine, and cannot be sent to engine.url: "+
			"use the adapter of a run on that service, or serve the model that `lockstep export --merge` makes", dir)
	case err != nil:
		c.refuse(key, "cannot be used: %v", err)
	}
	return from.Saved
}

func (c *serviceCheck) settings() {
	e, ours := c.Config.Engine, c.service.Lockstep
	if e.Memory != 0 || e.Threads != 0 {
		c.notify([]string{"engine.memory and engine.threads are for this machine, and have no effect with engine.url"})
	}
	for _, b := range []struct{ key, kind string }{{"model.quantize", c.Config.Model.Quantize}, {"teacher.quantize", c.Config.Teacher.Quantize}} {
		if b.kind != "" {
			c.refuse(b.key, "is %s, but with engine.url the service decides, as by `lockstep serve --quantize`: use none", b.kind)
		}
	}
	if ours == nil {
		c.standardSettings()
		return
	}
	if e.Device != "auto" && e.Device != ours.Device {
		c.refuse("engine.device", "is %s, but the service runs on %s: use auto", e.Device, ours.Device)
	}
	if ours.Vocab != c.model.Vocab {
		c.refuse("model.path", "has a vocabulary of %d tokens, but the service's model has %d, so it is another", c.model.Vocab, ours.Vocab)
	}
	if rank := c.layout.Config.Rank; c.trains() && rank > ours.MaxRank {
		c.refuse("model.qlora_rank", "is %d, but the service takes at most %d: lower it, or raise the service's --max-rank", rank, ours.MaxRank)
	}
}

// standardSettings refuses what only Lockstep's extra fields could carry.
func (c *serviceCheck) standardSettings() {
	const unsendable = "cannot be sent to a service other than Lockstep"
	if device := c.Config.Engine.Device; device != "auto" {
		c.refuse("engine.device", "is %s, which %s: use auto", device, unsendable)
	}
	if adapter := c.layout.Config; c.trains() {
		if adapter.Alpha != client.StandardAlpha {
			c.refuse("model.qlora_alpha", "is %g, which %s: set it to %d, which such a service is taken to use",
				adapter.Alpha, unsendable, client.StandardAlpha)
		}
		if !client.StandardTargets(adapter.Targets) {
			c.refuse("model.lora_targets", "%s, unless it has all of the attention's projections or none, and likewise the MLP's", unsendable)
		}
	}
	temperature := c.Config.Rollout.Temperature
	if c.eval != nil {
		temperature = *cmp.Or(c.eval.Temperature, &temperature)
	}
	if scoresSamples := c.samples() && (c.trains() || c.teacher != nil); scoresSamples && temperature != 1 {
		c.refuse("rollout.temperature", "is %g, which %s for scoring and training: use 1", temperature, unsendable)
	}
	if c.samples() {
		c.notify([]string{"the service is not Lockstep, so trainer.seed may not repeat its samples, and logprob_gap may not be 0"})
	}
}
