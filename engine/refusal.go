package engine

import (
	"cmp"
	"fmt"
	"strings"

	"lockstep/internal/bytesize"
	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// MemoryError is the refusal of a job that does not fit.
type MemoryError struct {
	Least    MemoryPlan // the smallest that would do the job as it is
	Remedies []Remedy   // each is enough alone
}

// Remedy is a smaller job that fits. A zero field stands for no change.
type Remedy struct {
	Quantize string   // for model.Config.Quantized
	Targets  []string // for Limits
	Rank     int
	Context  int
	Least    int // the bytes that it needs
}

// shortfall says what the job needs and what it may use.
func (e *MemoryError) shortfall() string {
	p := e.Least
	return fmt.Sprintf("this job needs at least %s of memory on %s, but may use %s "+
		"(weights %s, adapters %s, workspace for %d tokens %s, overhead %s)",
		bytesize.Format(p.Total()), p.Device.Name, bytesize.Format(p.Budget),
		bytesize.Format(p.Weights), bytesize.Format(p.Adapters), p.Context, bytesize.Format(p.Workspace), bytesize.Format(p.Overhead))
}

func (e *MemoryError) Error() string { return e.Explain(Remedy.describe) }

// Explain is Error, with each remedy in the caller's words.
func (e *MemoryError) Explain(describe func(Remedy) string) string {
	if len(e.Remedies) == 0 {
		return e.shortfall() + ": allow more memory, or use a smaller model"
	}
	text := e.shortfall() + ". It fits with more memory, or with:"
	for _, r := range e.Remedies {
		text += fmt.Sprintf("\n  %s, in %s", describe(r), bytesize.Format(r.Least))
	}
	return text
}

func (r Remedy) describe() string {
	var changes []string
	if r.Quantize != "" {
		changes = append(changes, "weights quantized to "+r.Quantize)
	}
	if r.Targets != nil {
		changes = append(changes, "adapters on attention alone")
	}
	if r.Rank > 0 {
		changes = append(changes, fmt.Sprint("a rank of ", r.Rank))
	}
	if r.Context > 0 {
		changes = append(changes, fmt.Sprintf("a context of %d tokens", r.Context))
	}
	return strings.Join(changes, " and ")
}

// sacrifice gives up a little more of one thing. It reports whether anything was left to give.
type sacrifice func(*Remedy) bool

// remedySearch looks for smaller versions of a job that does not fit.
type remedySearch struct {
	device kernels.Backend
	config model.Config
	limits Limits
	least  MemoryPlan
}

// remedies tries each sacrifice alone. If none is enough, it adds them up, in the order of what they cost a user.
func (s remedySearch) remedies() (found []Remedy) {
	sacrifices := []sacrifice{s.quantize, s.lowerRank, s.spareExperts, s.shortenContext}
	for _, giveUp := range sacrifices {
		if r, fits := s.pursue(Remedy{}, giveUp); fits {
			found = append(found, r)
		}
	}
	var r Remedy
	for i := 0; len(found) == 0 && i < len(sacrifices); i++ {
		var fits bool
		if r, fits = s.pursue(r, sacrifices[i]); fits {
			found = append(found, r)
		}
	}
	return found
}

// pursue repeats a sacrifice until the job fits, or nothing is left of it.
func (s remedySearch) pursue(r Remedy, giveUp sacrifice) (_ Remedy, fits bool) {
	for giveUp(&r) {
		if r.Least = s.leastBytes(r); r.Least <= s.least.Budget {
			return r, true
		}
	}
	return r, false
}

func (s remedySearch) leastBytes(r Remedy) int {
	config, l := s.config, s.limits
	if r.Quantize != "" {
		config, _ = config.Quantized(r.Quantize) // quantize has tried it
	}
	if r.Targets != nil {
		l.Targets = r.Targets
	}
	l.Rank = cmp.Or(r.Rank, l.Rank)
	p, err := largestPlan(s.least.Device, config, l, cmp.Or(r.Context, s.least.Context))
	if err != nil {
		return s.least.Total()
	}
	p.fit(s.device, config, 0)
	return p.Total()
}

func (s remedySearch) quantize(r *Remedy) bool {
	smaller, err := s.config.Quantized("nf4")
	if r.Quantize != "" || err != nil || transformer.Bytes(s.device, smaller, s.least.Context) >= s.least.Weights {
		return false
	}
	r.Quantize = "nf4"
	return true
}

// lowerRank stops at the rank that smaller ones are padded to.
func (s remedySearch) lowerRank(r *Remedy) bool {
	rank := cmp.Or(r.Rank, s.least.Rank)
	if rank <= kernels.RankAlign {
		return false
	}
	r.Rank = kernels.RoundUp(rank/2, kernels.RankAlign)
	return true
}

// spareExperts is for a mixture, whose experts have nearly all of an adapter's values.
func (s remedySearch) spareExperts(r *Remedy) bool {
	if r.Targets != nil || s.config.Mixture.Experts == 0 {
		return false
	}
	spared := *r
	spared.Targets = []string{lora.Attention}
	if s.leastBytes(spared) >= s.leastBytes(*r) {
		return false
	}
	*r = spared
	return true
}

func (s remedySearch) shortenContext(r *Remedy) bool {
	context := cmp.Or(r.Context, s.least.Context) / 2
	if context < minBatchRows {
		return false
	}
	r.Context = context
	return true
}
