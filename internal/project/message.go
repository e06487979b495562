package project

import (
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
		if err := checkMessage(item); err != nil {
			return nil, fmt.Errorf("message %d %w", i+1, err)
		}
		if err := json.Unmarshal(item, &messages[i]); err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
		if len(names) > 0 {
			messages[i] = messages[i].MapText(names.expand)
		}
	}
	return messages, nil
}

// checkMessage adds the rules for training data to those of chat.Message.
func checkMessage(raw json.RawMessage) error {
	fields, err := parseObject(raw)
	if err != nil {
		return err
	}
	content := fields.get("content")
	switch role := fields.text("role"); {
	case role == "tool" || fields.filled("tool_calls"):
		return errors.New("has tool_calls or the role tool, and tools are not supported yet")
	case role != "system" && role != "user" && role != "assistant":
		return fmt.Errorf("has the role %.60q, but needs system, user or assistant", role)
	case content == nil || content[0] != '"' && content[0] != '[':
		return errors.New("needs content: a string in quotes, or a list of text parts")
	}
	return nil
}
