package openai

import (
	"bytes"
	"net/http"
	"slices"

	"lockstep/model/tokenizer"
)

// source is a prompt of /v1/completions.
type source struct {
	text  string  // as given, or decoded for an echo
	ids   []int32 // as given, or encoded
	added int     // ids at the start that the caller did not give
}

// complete serves /v1/completions.
func (h *Handler) complete(out *writer, r *http.Request) error {
	var s settings
	var sources []source
	var echo bool
	if err := h.parse(r, func(p *params) { s, sources, echo = readCompletion(p) }); err != nil {
		return err
	}
	sampler, release, err := h.admit(r.Context(), s.model, len(sources)*s.samples)
	if err != nil {
		return err
	}
	defer release()
	var j *job
	var l layout
	if err := h.prepare(r.Context(), func() (err error) { j, l, err = h.textJob(s, sampler, sources, echo); return err }); err != nil {
		return err
	}
	// Every choice repeats its prompt's logprobs, so with little work a small request can take much memory.
	if values := int64(j.echoedLogprobs()); values > 0 {
		if err := h.echoed.Acquire(r.Context(), values); err != nil {
			return err
		}
		defer h.echoed.Release(values)
	}
	return h.answer(r.Context(), out, j, l)
}

func (h *Handler) textJob(s settings, sampler Sampler, sources []source, echo bool) (*job, layout, error) {
	t := h.options.Format.Tokenizer()
	prompts := make([][]int32, len(sources))
	for i := range sources {
		sources[i].translate(t)
		prompts[i] = sources[i].ids
	}
	j, err := h.newJob(s, sampler, "prompt", prompts)
	if err != nil {
		return nil, nil, err
	}
	return j, newTextLayout(j, t, sources, echo), nil
}

func readCompletion(p *params) (s settings, sources []source, echo bool) {
	const defaultMaxTokens = 16 // the API's
	s, sources, echo = readSettings(p), readSources(p), p.flag("echo", false)
	s.maxTokens = p.integer("max_tokens", defaultMaxTokens, 0, noTokenLimit)
	if top := p.integer("logprobs", -1, 0, maxTop); top >= 0 {
		s.logprobs, s.top, s.scorePrompt = true, top, echo
	}
	if p.integer("best_of", 1, 1, noTokenLimit) > s.samples {
		p.refuse(unsupported("best_of", "is not supported: leave it out, or set it to %d", s.samples))
	}
	p.neutral("suffix", `""`)
	if len(sources)*s.samples > maxChoices {
		p.refuse(invalid("prompt", "holds %d prompts and n is %d, but a request may have at most %d choices",
			len(sources), s.samples, maxChoices))
	}
	return s, sources, echo
}

func readSources(p *params) (sources []source) {
	value := p.take("prompt")
	// Decoding would take a null in a list for "" or for token 0.
	if texts, ok := oneOrMore[*string](value); ok && !slices.Contains(texts, nil) {
		for _, text := range texts {
			sources = append(sources, source{text: *text})
		}
	} else if lists, ok := oneOrMore[[]int32](value); ok && !bytes.Contains(value, []byte("null")) {
		for _, ids := range lists {
			sources = append(sources, source{ids: ids})
		}
	}
	if len(sources) == 0 {
		p.refuse(invalid("prompt", "must be a string, a list of token ids, or a list of either"))
	}
	return sources
}

// translate fills in the ids of a text, with the opening that the model was trained to see, or the text of ids.
func (s *source) translate(t *tokenizer.Tokenizer) {
	if s.ids != nil {
		s.text = t.Decode(s.ids)
		return
	}
	s.ids = t.Encode(s.text)
	if opening := t.Opening(); !slices.Equal(opening, s.ids[:min(len(opening), len(s.ids))]) {
		s.ids, s.added = append(opening, s.ids...), len(opening)
	}
}
