package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"lockstep/model/chat"
)

func parseMessages(raw json.RawMessage, names variables) ([]chat.Message, error) {
	var items []json.RawMessage
	if json.Unmarshal(raw, &items) != nil || len(items) == 0 {
		return nil, errors.New(`the row needs messages, like "messages": [{"role": "user", "content": "..."}]`)
	}
	messages := make([]chat.Message, len(items))
	for i, item := range items {
		if err := parseMessage(&messages[i], item, names); err != nil {
			return nil, fmt.Errorf("message %d %w", i+1, err)
		}
	}
	return messages, nil
}

func parseMessage(dst *chat.Message, raw json.RawMessage, names variables) error {
	fields, err := parseObject(raw)
	if err != nil {
		return err
	}
	switch role, _ := fields.text("role"); {
	case role == "tool" || fields.filled("tool_calls"):
		return errors.New("has tool_calls or the role tool, and tools are not supported yet")
	case role != "system" && role != "user" && role != "assistant":
		return fmt.Errorf("has the role %.60q, but needs system, user or assistant", role)
	}
	content, err := expandContent(fields, names)
	if err != nil {
		return err
	}
	fields.replace("content", content)
	if err := json.Unmarshal(fields.encode(), dst); err != nil {
		return fmt.Errorf("cannot be read: %w", err)
	}
	return nil
}

// expandContent returns a message's content with $name replaced, in a string or in each text part.
func expandContent(message object, names variables) (json.RawMessage, error) {
	if text, ok := message.text("content"); ok {
		return encodeString(names.expand(text)), nil
	}
	var parts []json.RawMessage
	if json.Unmarshal(message.get("content"), &parts) != nil {
		return nil, errors.New("needs content: a string in quotes, or a list of text parts")
	}
	expanded := make([][]byte, len(parts))
	for i, raw := range parts {
		part, err := parseObject(raw)
		if err != nil {
			return nil, fmt.Errorf("has a content part that %w", err)
		}
		kind, _ := part.text("type")
		if kind != "text" && kind != "thinking" {
			return nil, fmt.Errorf("has a content part of type %.60q: only text and thinking are supported", kind)
		}
		text, ok := part.text(kind)
		if !ok {
			return nil, fmt.Errorf("has a %s part without a string under %q", kind, kind)
		}
		part.replace(kind, encodeString(names.expand(text)))
		expanded[i] = part.encode()
	}
	return fmt.Appendf(nil, "[%s]", bytes.Join(expanded, []byte(","))), nil
}
