package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"lockstep/model/chat"
)

// A history is what the messages so far allow the next one to be.
type history struct {
	lastRole string
	callIDs  []string // of the assistant's latest message
}

func (p *rowParser) messages(items []json.RawMessage) []chat.Message {
	faults := len(p.faults)
	messages := make([]chat.Message, len(items))
	var before history
	for i, item := range items {
		var err error
		if messages[i], err = p.message(item, &before); err != nil {
			p.fail("message %d %w", i+1, err)
		}
	}
	if len(p.faults) == faults {
		p.checkTurns(messages)
	}
	return messages
}

// message adds the rules for training data to those of chat.Message.
func (p *rowParser) message(raw json.RawMessage, before *history) (chat.Message, error) {
	fields, ok := splitObject(raw)
	if !ok {
		return chat.Message{}, errors.New("must be a JSON object")
	}
	// Tables exported as JSON give every message every key, and templates ask only whether a key is there.
	fields = slices.DeleteFunc(fields, func(m member) bool {
		return m.isNull() || m.name == "tool_calls" && isEmpty(m.value)
	})
	role := fields.text("role")
	if err := follow(before, role, fields); err != nil {
		return chat.Message{}, err
	}
	if weight := fields.get("weight"); p.datasetType == SFT && role == "assistant" && isZero(weight) {
		return chat.Message{}, errors.New("has weight 0, but sft learns every assistant message: remove the message or its weight")
	}
	content := fields.get("content")
	switch {
	case len(fields) == 2 && fields[0].name == "role" && opensWith(content, '"'):
		return chat.Message{Role: role, Content: p.expand(unquote(content))}, nil
	case content == nil && fields.get("tool_calls") != nil:
		fields = append(fields, member{"content", json.RawMessage(`""`)})
	case opensWith(content, '"'), opensWith(content, '['), opensWith(content, '{') && role == "tool":
	default:
		return chat.Message{}, errors.New("needs content: a string in quotes, or a list of text parts")
	}
	for i, field := range fields {
		if opensWith(field.value, '[') && (field.name == "content" || field.name == "tool_calls") {
			fields[i].value = withoutNulls(field.value)
		}
	}
	var m chat.Message
	if err := m.UnmarshalJSON(fields.encode()); err != nil {
		return m, fmt.Errorf("cannot be used: %w", err)
	}
	// List content has text that Content leaves out. An object is a tool's data, and stays as it is.
	if opensWith(content, '[') || opensWith(content, '"') && p.expand(m.Content) != m.Content {
		m = m.MapText(p.expand)
	}
	return m, nil
}

// withoutNulls drops the null members of a list's objects, which are content parts or tool calls, and of a
// call's function. A null among its arguments is a value.
func withoutNulls(list json.RawMessage) json.RawMessage {
	if !bytes.Contains(list, []byte("null")) {
		return list
	}
	items, _ := splitList(list)
	cleaned := make([][]byte, len(items))
	for i, item := range items {
		fields, isObject := splitObject(item)
		for k, field := range fields {
			if function, ok := splitObject(field.value); ok && field.name == "function" {
				fields[k].value = slices.DeleteFunc(function, member.isNull).encode()
			}
		}
		if cleaned[i] = item; isObject {
			cleaned[i] = slices.DeleteFunc(fields, member.isNull).encode()
		}
	}
	return slices.Concat([]byte("["), bytes.Join(cleaned, []byte(",")), []byte("]"))
}

func isZero(value json.RawMessage) bool {
	number, err := strconv.ParseFloat(string(value), 64)
	return err == nil && number == 0
}

func isEmpty(value json.RawMessage) bool {
	return string(value) == `""` || opensWith(value, '[') && strings.Trim(string(value), "[] \t\r\n") == ""
}

// follow checks a message's role and tool fields against what came before it. A result may follow an
// assistant's message without tool_calls, which then holds its calls as text.
func follow(before *history, role string, fields object) (err error) {
	previous := before.lastRole
	before.lastRole = role
	switch calls, id := fields.get("tool_calls"), fields.text("tool_call_id"); {
	case role != "system" && role != "user" && role != "assistant" && role != "tool":
		before.lastRole, before.callIDs = "assistant", nil // which anything may follow
		return fmt.Errorf("has the role %.60q, but needs system, user, assistant or tool", role)
	case role == "assistant":
		before.callIDs, err = toolCalls(calls)
		return err
	case calls != nil:
		return errors.New("has tool_calls, which only the assistant's messages may")
	case role != "tool":
	case previous != "assistant" && previous != "tool":
		return errors.New("is a tool's result, but does not follow the assistant's call")
	case id != "" && len(before.callIDs) > 0 && !slices.Contains(before.callIDs, id):
		return fmt.Errorf("has the tool_call_id %.60q, which the assistant's last message has no call for: did you mean %.60q?",
			id, Nearest(id, before.callIDs))
	}
	return nil
}

// toolCalls returns the ids of the calls that have one.
func toolCalls(value json.RawMessage) (ids []string, err error) {
	const shape = `{"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}`
	calls, ok := splitList(value)
	if value != nil && !ok {
		return nil, errors.New("needs tool_calls to be a list, like [" + shape + "]")
	}
	for i, raw := range calls {
		call, _ := splitObject(raw)
		function, _ := splitObject(call.get("function"))
		if function.text("name") == "" {
			return nil, fmt.Errorf("has no function name in tool call %d: write it like %s", i+1, shape)
		}
		if !areArguments(function.get("arguments")) {
			return nil, fmt.Errorf(`needs the arguments of tool call %d as a JSON object, or a string that holds one: "{}" for none`, i+1)
		}
		if id := call.text("id"); id != "" {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

func areArguments(value json.RawMessage) bool {
	if !opensWith(value, '"') {
		return opensWith(value, '{')
	}
	text := []byte(strings.TrimSpace(unquote(value)))
	return opensWith(text, '{') && validate(text) == nil
}

func (p *rowParser) checkTurns(messages []chat.Message) {
	byAssistant := func(m chat.Message) bool { return m.Role == "assistant" }
	switch samples := p.datasetType == RL || p.datasetType == Distill; {
	case samples && byAssistant(messages[len(messages)-1]):
		p.fail("with dataset_type %s the messages are the prompt and must not end with the assistant's: "+
			"move the reply to an answer field or to metadata, or use dataset_type sft", p.datasetType)
	case p.datasetType == SFT && !slices.ContainsFunc(messages, byAssistant):
		p.fail("an sft row needs an assistant message to learn from")
	}
}
