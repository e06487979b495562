package harness

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"lockstep/model/chat"
)

// legacy reports whether the project was written for rnow 0.2, whose rewards read calls and results as
// tagged text.
func (h *Harness) legacy() bool { return h.code.tools.file == "env.py" }

// asText returns the conversation with the episode's own messages as rnow 0.2 showed them to rewards.
func (e *Episode) asText(messages []chat.Message) []chat.Message {
	messages = slices.Clone(messages)
	for i := len(e.row.Messages); i < len(messages); i++ {
		switch m := &messages[i]; m.Role {
		case "assistant":
			m.Content = withCalls(*m)
		case "tool":
			m.Content = e.tagged(m.Content)
		}
	}
	return messages
}

func withCalls(m chat.Message) string {
	var fields struct {
		Calls []struct {
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	}
	text := m.Content
	if encoded, err := m.MarshalJSON(); err != nil || json.Unmarshal(encoded, &fields) != nil {
		return text
	}
	for _, call := range fields.Calls {
		if text != "" {
			text += "\n"
		}
		text += fmt.Sprintf("<tool_call>\n{\"name\": %s, \"arguments\": %s}\n</tool_call>",
			quote(call.Function.Name), spaced(json.RawMessage(call.Function.Arguments)))
	}
	return text
}

func (e *Episode) tagged(text string) string {
	value, returned := e.values[text]
	if reason, failed := strings.CutPrefix(text, "Error: "); failed && !returned {
		return "<tool_error>" + reason + "</tool_error>"
	}
	if !returned { // it was cut
		value = quote(text)
	}
	return "<tool_result>" + inASCII(spaced(value)) + "</tool_result>"
}
