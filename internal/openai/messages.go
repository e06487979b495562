package openai

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"lockstep/model/chat"
)

// givenMessage is the members of a message that a template gets. Clients send replies back with more, such as
// annotations and parsed, which mean nothing to a model.
type givenMessage struct {
	Role             string          `json:"role"`
	Content          json.RawMessage `json:"content"`
	Name             string          `json:"name,omitempty"`
	ReasoningContent string          `json:"reasoning_content,omitempty"`
	Reasoning        string          `json:"reasoning,omitempty"`
	ToolCalls        []givenCall     `json:"tool_calls,omitempty"`
	ToolCallID       string          `json:"tool_call_id,omitempty"`

	Audio        any `json:"audio,omitempty"`
	FunctionCall any `json:"function_call,omitempty"`
}

type givenCall struct {
	ID       string `json:"id"`
	Type     string `json:"type"`
	Function struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"`
	} `json:"function"`
}

func readMessages(p *params) []chat.Message {
	var given []json.RawMessage
	if p.read("messages", &given, "a list"); len(given) == 0 {
		p.refuse(invalid("messages", "needs at least one message"))
	}
	var messages []chat.Message
	for i, value := range given {
		m, err := readMessage(value)
		if err != nil {
			p.refuse(invalid(fmt.Sprintf("messages[%d]", i), "cannot be used: %v", err))
			return nil
		}
		messages = append(messages, m)
	}
	return messages
}

func readMessage(value json.RawMessage) (m chat.Message, err error) {
	var given givenMessage
	if err := json.Unmarshal(value, &given); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
			return m, fmt.Errorf("its %s cannot be a JSON %s", wrong.Field, wrong.Value)
		}
		return m, errors.New(`it must be an object like {"role": "user", "content": "..."}`)
	}
	if err := given.normalize(); err != nil {
		return m, err
	}
	if value, err = json.Marshal(given); err != nil {
		return m, err
	}
	err = m.UnmarshalJSON(value)
	return m, err
}

// normalize checks a message, and puts it in the form that templates are written for.
func (m *givenMessage) normalize() error {
	switch {
	case m.Role == "developer":
		m.Role = "system"
	case !slices.Contains([]string{"system", "user", "assistant", "tool"}, m.Role):
		return fmt.Errorf("its role must be system, developer, user, assistant or tool, not %.40q", m.Role)
	}
	switch {
	case m.Audio != nil:
		return errors.New("audio is not supported")
	case m.FunctionCall != nil:
		return errors.New("function_call is not supported: use tool_calls")
	case isNull(m.Content) && m.Role != "assistant":
		return errors.New("it needs content")
	case isNull(m.Content):
		m.Content = json.RawMessage(`""`)
	}
	for i := range m.ToolCalls {
		call := &m.ToolCalls[i]
		if call.Function.Name == "" || isNull(call.Function.Arguments) {
			return fmt.Errorf("tool_calls[%d] needs a function with a name and arguments", i)
		}
		call.Type = "function"
	}
	return nil
}
