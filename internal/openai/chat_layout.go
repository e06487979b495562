package openai

import (
	"crypto/rand"

	"lockstep/model/chat"
	"lockstep/model/tokenizer"
)

// chatLayout is the layout of /v1/chat/completions.
type chatLayout struct {
	tokenizer *tokenizer.Tokenizer
	logprobs  bool
	maxCalls  int
	splitters []*chat.Splitter // one for each choice
}

type chatChoice struct {
	Index        int           `json:"index"`
	Message      *message      `json:"message,omitempty"`
	Delta        *message      `json:"delta,omitempty"`
	Logprobs     *chatLogprobs `json:"logprobs"`
	FinishReason *string       `json:"finish_reason"`
}

type message struct {
	Role             string     `json:"role,omitempty"`
	Content          *string    `json:"content"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	ToolCalls        []toolCall `json:"tool_calls,omitempty"`
	// RejectedCalls is ours: it keeps what the model wrote out of the content without losing it.
	RejectedCalls []rejectedCall `json:"rejected_tool_calls,omitempty"`
}

type toolCall struct {
	Index    *int   `json:"index,omitempty"` // only in a stream
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string `json:"name"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

type rejectedCall struct {
	Index  int    `json:"index"` // which clients need to add up a list in a stream
	Text   string `json:"text"`
	Reason string `json:"reason"`
}

type chatLogprobs struct {
	Content []chatLogprob `json:"content"`
}

type chatLogprob struct {
	Token   string        `json:"token"`
	Bytes   []int         `json:"bytes"`
	Logprob float64       `json:"logprob"`
	Top     []chatLogprob `json:"top_logprobs,omitzero"` // nil in an alternative
}

func (*chatLayout) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (l *chatLayout) whole(d delta) any {
	m := l.message(l.split(d))
	if m.Role = "assistant"; m.Content == nil && len(m.ToolCalls) == 0 {
		m.Content = new("")
	}
	return chatChoice{Index: d.index, Message: m, Logprobs: l.logprobsOf(d.tokens), FinishReason: finishOf(d, m)}
}

func (*chatLayout) opening(index int) []any {
	return []any{chatChoice{Index: index, Delta: &message{Role: "assistant", Content: new("")}}}
}

// chunks gives reasoning, content, each call and the finish a chunk of their own, because many clients look at only
// one of them in each.
func (l *chatLayout) chunks(d delta) (choices []any) {
	m := l.message(l.split(d))
	pieces := m.pieces()
	if len(pieces) == 0 && l.logprobs && len(d.tokens) > 0 {
		pieces = []*message{{}}
	}
	for i, piece := range pieces {
		c := chatChoice{Index: d.index, Delta: piece}
		if i == 0 {
			c.Logprobs = l.logprobsOf(d.tokens)
		}
		choices = append(choices, c)
	}
	if d.finish != "" {
		choices = append(choices, chatChoice{Index: d.index, Delta: &message{}, FinishReason: finishOf(d, m)})
	}
	return choices
}

func (l *chatLayout) split(d delta) chat.Parts {
	splitter := l.splitters[d.index]
	for _, t := range d.tokens {
		splitter.Mark(t.id, t.offset)
	}
	if d.finish == "" {
		return splitter.Add(d.text)
	}
	return splitter.End(d.text)
}

// pieces relies on a Splitter's returning all calls at once.
func (m *message) pieces() (pieces []*message) {
	if m.ReasoningContent != "" {
		pieces = append(pieces, &message{ReasoningContent: m.ReasoningContent})
	}
	if m.Content != nil {
		pieces = append(pieces, &message{Content: m.Content})
	}
	for i, call := range m.ToolCalls {
		call.Index = &i
		pieces = append(pieces, &message{ToolCalls: []toolCall{call}})
	}
	if len(m.RejectedCalls) > 0 {
		pieces = append(pieces, &message{RejectedCalls: m.RejectedCalls})
	}
	return pieces
}

func (l *chatLayout) message(parts chat.Parts) *message {
	m := &message{Content: orNull(parts.Content), ReasoningContent: parts.Reasoning}
	for _, written := range parts.Calls {
		reason := "tool_choice or parallel_tool_calls does not allow this call"
		if written.Err != nil {
			reason = written.Err.Error()
		}
		if written.Err != nil || len(m.ToolCalls) == l.maxCalls {
			m.RejectedCalls = append(m.RejectedCalls, rejectedCall{len(m.RejectedCalls), written.Text, reason})
			continue
		}
		call := toolCall{ID: "call_" + rand.Text(), Type: "function"}
		call.Function.Name, call.Function.Arguments = written.Name, string(written.Arguments)
		m.ToolCalls = append(m.ToolCalls, call)
	}
	return m
}

func finishOf(d delta, m *message) *string {
	if d.finish == finishStop && len(m.ToolCalls) > 0 {
		return new(finishCalls)
	}
	return &d.finish
}

func (l *chatLayout) logprobsOf(tokens []token) *chatLogprobs {
	if !l.logprobs {
		return nil
	}
	entries := make([]chatLogprob, len(tokens))
	for i, t := range tokens {
		entries[i] = l.entry(t.id, t.logprob)
		entries[i].Top = make([]chatLogprob, len(t.top))
		for k, alternative := range t.top {
			entries[i].Top[k] = l.entry(alternative.Token, alternative.Logprob)
		}
	}
	return &chatLogprobs{entries}
}

func (l *chatLayout) entry(id int32, logprob float32) chatLogprob {
	bytes := l.tokenizer.Bytes(id)
	entry := chatLogprob{Token: bytes, Bytes: make([]int, len(bytes)), Logprob: exact(logprob)}
	for i := range len(bytes) {
		entry.Bytes[i] = int(bytes[i])
	}
	return entry
}
