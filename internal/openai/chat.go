package openai

import (
	"encoding/json"
	"net/http"
	"slices"

	"lockstep/model/chat"
)

// conversation is what /v1/chat/completions takes besides the settings.
type conversation struct {
	messages []chat.Message
	options  chat.Options
	tools    toolUse
}

// converse serves /v1/chat/completions.
func (h *Handler) converse(out *writer, r *http.Request) error {
	var s settings
	var c conversation
	if err := h.parse(r, func(p *params) { s, c = readChatSettings(p), readConversation(p) }); err != nil {
		return err
	}
	sampler, release, err := h.admit(r.Context(), s.model, s.samples)
	if err != nil {
		return err
	}
	defer release()
	var j *job
	var l layout
	if err := h.prepare(r.Context(), func() (err error) { j, l, err = h.chatJob(s, sampler, c); return err }); err != nil {
		return err
	}
	return h.answer(r.Context(), out, j, l)
}

func (h *Handler) chatJob(s settings, sampler Sampler, c conversation) (*job, layout, error) {
	format := h.options.Format
	prompt, opening, err := c.encode(format)
	if err != nil {
		return nil, nil, err
	}
	forced := format.Tokenizer().Encode(opening)
	j, err := h.newJob(s, sampler, "messages", [][]int32{slices.Concat(prompt, forced)})
	if err != nil {
		return nil, nil, err
	}
	l := &chatLayout{tokenizer: format.Tokenizer(), logprobs: s.logprobs, maxCalls: c.tools.maxCalls}
	for range s.samples {
		splitter := format.NewSplitter(prompt, c.options)
		splitter.Begin(forced)
		l.splitters = append(l.splitters, splitter)
	}
	return j, l, nil
}

func readChatSettings(p *params) settings {
	s := readSettings(p)
	older := p.integer("max_tokens", noTokenLimit, 1, noTokenLimit)
	s.maxTokens = p.integer("max_completion_tokens", older, 1, noTokenLimit)
	s.logprobs, s.top = p.flag("logprobs", false), p.integer("top_logprobs", 0, 0, maxTop)
	if s.top > 0 && !s.logprobs {
		p.refuse(invalid("top_logprobs", "needs logprobs to be true"))
	}
	if s.logprobs && s.maxTokens == noTokenLimit { // or a long context alone would get the request refused
		s.maxTokens = maxLogprobs / (s.samples * (1 + s.top))
	}
	p.neutral("modalities", `["text"]`)
	p.neutral("verbosity", `"medium"`)
	p.ignore("metadata", "store", "service_tier", "safety_identifier", "prediction",
		"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention")
	return s
}

func readConversation(p *params) conversation {
	c := conversation{messages: readMessages(p), options: readThinking(p), tools: readToolUse(p)}
	c.options.Tools = c.tools.schemas
	if c.tools.forced {
		if c.options.Thinking != nil && *c.options.Thinking {
			p.refuse(unsupported("tool_choice", `cannot force a call after thinking: use "auto", or turn thinking off`))
		}
		c.options.Thinking = new(false)
	}
	return c
}

// readThinking takes OpenAI's reasoning_effort, and the enable_thinking that vLLM's clients send.
func readThinking(p *params) (o chat.Options) {
	efforts := []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}
	if p.read("reasoning_effort", &o.Effort, "a string") {
		if !slices.Contains(efforts, o.Effort) {
			p.refuse(invalid("reasoning_effort", "must be one of %q", efforts))
		}
		if o.Thinking = new(o.Effort != "none"); !*o.Thinking {
			o.Effort = ""
		}
	}
	var variables map[string]json.RawMessage
	p.read("chat_template_kwargs", &variables, "an object")
	for name, value := range variables {
		if name != "enable_thinking" || json.Unmarshal(value, &o.Thinking) != nil {
			p.refuse(unsupported("chat_template_kwargs", "can hold only enable_thinking, as true or false"))
		}
	}
	return o
}

// encode returns the prompt, and the text that the reply is made to start with.
func (c conversation) encode(format *chat.Format) (prompt []int32, opening string, err error) {
	shown := c.options
	if c.tools.maxCalls == 0 {
		shown.Tools = nil
	}
	if err := format.Check(chat.Options{}); err != nil && shown.Tools == nil {
		return nil, "", invalid("model", "cannot chat, though it serves /v1/completions: %v", err)
	}
	if err := format.Check(shown); err != nil {
		return nil, "", unsupported("tools", "cannot be offered to this model: %v", err)
	}
	if prompt, err = format.Prompt(c.messages, shown); err != nil {
		return nil, "", invalid("messages", "cannot be made into a prompt: %v", err)
	}
	if c.tools.forced {
		if opening, err = format.CallOpening(prompt, c.tools.name, shown); err != nil {
			return nil, "", unsupported("tool_choice", "cannot force a call: %v", err)
		}
	}
	return prompt, opening, nil
}
