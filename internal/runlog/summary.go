package runlog

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"lockstep/internal/metrics"
)

const (
	previewRunes = 240
	maxErrors    = 10
)

// Summary is what a list shows of an episode.
type Summary struct {
	Offset    int64                     `json:"offset"` // in rollouts.jsonl
	Step      int                       `json:"step"`
	Group     int                       `json:"group"`
	Row       string                    `json:"row"`
	Reward    metrics.Number            `json:"reward"`
	Rewards   map[string]metrics.Number `json:"rewards"`
	Advantage metrics.Number            `json:"advantage"`
	Tokens    int                       `json:"tokens"` // that the root sampled
	Turns     int                       `json:"turns"`
	Truncated bool                      `json:"truncated"`
	TimedOut  bool                      `json:"timed_out"`
	Errors    []string                  `json:"errors"`   // of sub-agents too
	Children  int                       `json:"children"` // at any depth
	Prompt    string                    `json:"prompt"`
	Reply     string                    `json:"reply"`
}

// record is a line of rollouts.jsonl, or a sub-agent in one, with its bulk left undecoded.
type record struct {
	Step          int                       `json:"step"`
	Group         int                       `json:"group"`
	Row           string                    `json:"row"`
	Messages      jsontext.Value            `json:"messages"`
	Reward        *metrics.Number           `json:"reward"`
	Rewards       map[string]metrics.Number `json:"rewards"`
	Advantage     *metrics.Number           `json:"advantage"`
	Turns         int                       `json:"turns"`
	Truncated     bool                      `json:"truncated"`
	TimedOut      bool                      `json:"timed_out"`
	Errors        []string                  `json:"errors"`
	ToolErrors    []string                  `json:"tool_errors"`
	ErrorMessage  string                    `json:"error_message"`
	FinishMessage string                    `json:"finish_message"`
	Children      []record                  `json:"children"`
	Sequences     []struct {
		Mask jsontext.Value `json:"mask"`
	} `json:"sequences"`
}

func (r *record) summary(offset int64) Summary {
	s := Summary{
		Offset: offset, Step: r.Step, Group: r.Group, Row: r.Row, Reward: orMissing(r.Reward), Rewards: r.Rewards,
		Advantage: orMissing(r.Advantage), Turns: r.Turns, Truncated: r.Truncated, TimedOut: r.TimedOut,
		Tokens: r.sampled(), Errors: []string{}, Children: len(r.tree()) - 1,
	}
	if s.Rewards == nil {
		s.Rewards = map[string]metrics.Number{}
	}
	failures := r.failures()
	for _, failure := range failures[:min(len(failures), maxErrors)] {
		s.Errors = append(s.Errors, preview(failure))
	}
	s.Prompt, s.Reply = previews(r.messages())
	return s
}

func (r *record) sampled() (tokens int) {
	for _, sequence := range r.Sequences {
		tokens += bytes.Count(sequence.Mask, []byte("1"))
	}
	return tokens
}

func (r *record) messageBytes() (size int) {
	for _, agent := range r.tree() {
		size += len(agent.Messages)
	}
	return size
}

// tree returns r and all its sub-agents.
func (r *record) tree() []*record {
	all := []*record{r}
	for i := range r.Children {
		all = append(all, r.Children[i].tree()...)
	}
	return all
}

func (r *record) failures() []string {
	var all []string
	for _, agent := range r.tree() {
		if all = slices.Concat(all, agent.Errors, agent.ToolErrors); agent.ErrorMessage != "" {
			all = append(all, agent.ErrorMessage)
		}
	}
	return all
}

type message struct {
	Role      string `json:"role"`
	Content   any    `json:"content"`
	Reasoning any    `json:"reasoning_content"`
	ToolCalls []struct {
		Function struct {
			Name      string         `json:"name"`
			Arguments jsontext.Value `json:"arguments"`
		} `json:"function"`
	} `json:"tool_calls"`
}

func (r *record) messages() []message {
	var messages []message
	_ = decode(r.Messages, &messages) // those before a strange one are still of use
	return messages
}

// previews returns the start of the last question before the model's first turn, and that of its last turn.
func previews(messages []message) (prompt, reply string) {
	answered := false
	for _, m := range messages {
		if m.Role == "assistant" {
			answered, reply = true, m.gist()
		} else if !answered {
			prompt = m.gist()
		}
	}
	return preview(prompt), preview(reply)
}

// gist is a message's text without its thinking, or else its tool calls, or else the thinking.
func (m message) gist() string {
	text := partsOf(m.Content, "text")
	if _, after, found := strings.Cut(text, "</think>"); found && strings.TrimSpace(after) != "" {
		text = after
	}
	for _, candidate := range []string{text, m.calls(), partsOf(m.Content, "thinking"), partsOf(m.Reasoning, "text")} {
		if strings.TrimSpace(candidate) != "" {
			return candidate
		}
	}
	return ""
}

func (m message) calls() string {
	var calls []string
	for _, call := range m.ToolCalls {
		calls = append(calls, call.Function.Name+" "+string(call.Function.Arguments))
	}
	return strings.Join(calls, " ")
}

// partsOf joins the parts of one kind in a message's content.
func partsOf(content any, kind string) string {
	var text strings.Builder
	parts, isList := content.([]any)
	for _, part := range parts {
		fields, _ := part.(map[string]any)
		piece, _ := fields[kind].(string)
		text.WriteString(piece)
	}
	if isList || content == nil || kind != "text" {
		return text.String()
	}
	if plain, ok := content.(string); ok {
		return plain
	}
	encoded, _ := json.Marshal(content) // it came from JSON
	return string(encoded)
}

func preview(text string) string {
	text = strings.TrimSpace(text)
	count := 0
	for i := range text {
		if count++; count > previewRunes {
			return text[:i] + "…"
		}
	}
	return strings.Clone(text)
}
