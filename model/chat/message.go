package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// Message is one turn of a conversation.
//
// A Message read from JSON remembers the whole object (tool calls, list content, other keys, and their
// order), shows it to the template, and writes it back. Messages are values: copy and compare them freely.
type Message struct {
	Role string
	// Content is the text. For list content it is the text parts joined, and for an object (a tool's
	// result) its JSON. Assigning different text replaces such content with a plain string.
	Content string

	source  string // the JSON object, if it holds more than Role and Content say
	sampled string // the tokens of a Harmony reply with calls, since only they tell a call from its spelling
}

// UnmarshalJSON reads a message. It refuses content other than text and thinking, such as images.
func (m *Message) UnmarshalJSON(data []byte) error {
	object, err := parseJSON(data)
	if err != nil {
		return err
	}
	if !object.IsDict() {
		return errors.New(`a message must be an object like {"role": "user", "content": "..."}`)
	}
	if stringField(object, "role") == "" {
		return errors.New(`a message needs a "role": system, user, assistant or tool`)
	}
	if err := checkContent(field(object, "content")); err != nil {
		return err
	}
	*m = messageOf(object)
	return nil
}

// MarshalJSON writes the object that was read, with the current Role and Content.
func (m Message) MarshalJSON() ([]byte, error) {
	return []byte(compactJSON(m.object())), nil
}

// MapText returns m with change applied to its string content, or to each of its text and thinking parts.
func (m Message) MapText(change func(string) string) Message {
	object := m.object()
	switch content := field(object, "content"); {
	case content.IsString():
		object.AsDict().Set("content", jinja.NewString(change(content.AsString())))
	case content.IsList():
		for _, part := range content.AsList().Items {
			kind := stringField(part, "type")
			part.AsDict().Set(kind, jinja.NewString(change(stringField(part, kind))))
		}
	}
	return messageOf(object)
}

// messageOf wraps an object whose content has passed checkContent.
func messageOf(object jinja.Value) Message {
	content := field(object, "content")
	m := Message{Role: stringField(object, "role"), Content: textOf(content)}
	if !content.IsString() || !slices.Equal(object.AsDict().Keys, []string{"role", "content"}) {
		m.source = compactJSON(object)
	}
	return m
}

// object returns the message as a fresh value, which the caller may change.
func (m Message) object() jinja.Value {
	object := jinja.NewDict()
	if m.source != "" {
		var err error
		if object, err = parseJSON([]byte(m.source)); err != nil {
			panic("chat: a message's own JSON does not parse: " + err.Error())
		}
	}
	object.AsDict().Set("role", jinja.NewString(m.Role))
	if m.source == "" || m.Content != textOf(field(object, "content")) {
		object.AsDict().Set("content", jinja.NewString(m.Content))
	}
	return object
}

func checkContent(content jinja.Value) error {
	if content.IsNumber() || content.IsBool() || content.IsCallable() {
		return fmt.Errorf(`a message's "content" must be text: put %s in quotes`, compactJSON(content))
	}
	if !content.IsList() {
		return nil
	}
	for i, part := range content.AsList().Items {
		switch kind := stringField(part, "type"); {
		case kind == "":
			return fmt.Errorf(`content part %d must be an object like {"type": "text", "text": "..."}`, i+1)
		case kind != "text" && kind != "thinking":
			return fmt.Errorf(`content part %d has type %q: only "text" and "thinking" are supported`, i+1, kind)
		case !field(part, kind).IsString():
			return fmt.Errorf("content part %d needs a string under %q", i+1, kind)
		}
	}
	return nil
}

func textOf(content jinja.Value) string {
	switch {
	case content.IsString():
		return content.AsString()
	case content.IsList():
		return joinParts(content, "text")
	case content.IsDict():
		return defaultJSONStyle().format(content)
	}
	return ""
}

// joinParts joins the parts of one kind, "text" or "thinking".
func joinParts(parts jinja.Value, kind string) string {
	var text strings.Builder
	for _, part := range parts.AsList().Items {
		if stringField(part, "type") == kind {
			text.WriteString(stringField(part, kind))
		}
	}
	return text.String()
}
