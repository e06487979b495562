package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"
)

// An object is a JSON object whose values are not decoded yet. They are slices of the text it was split from.
type object []member

type member struct {
	name  string
	value json.RawMessage
}

func (m member) isNull() bool { return string(m.value) == "null" }

// get returns nil for a key that is absent or null.
func (o object) get(key string) json.RawMessage {
	for _, m := range o {
		if m.name == key && !m.isNull() {
			return m.value
		}
	}
	return nil
}

// text returns "" for a key that does not hold a string.
func (o object) text(key string) string { return unquote(o.get(key)) }

func (o object) encode() []byte {
	out := []byte{'{'}
	for i, m := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out, _ = jsontext.AppendQuote(out, m.name) // unquote left it valid
		out = append(append(out, ':'), m.value...)
	}
	return append(out, '}')
}

// opensWith tells a value's kind by its first character.
func opensWith(value json.RawMessage, first byte) bool { return len(value) > 0 && value[0] == first }

// unquote returns "" for valid JSON that is not a string. Half a surrogate pair becomes U+FFFD.
func unquote(value json.RawMessage) string {
	if !opensWith(value, '"') {
		return ""
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1])
	}
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(value)), value)
	return string(text)
}

// A splitter takes JSON apart one level at a time, without copying. It serves one goroutine.
type splitter struct {
	decoder jsontext.Decoder
	input   bytes.Buffer // the decoder reads this type in place
	text    []byte
}

// open reads the bracket that starts text.
func (s *splitter) open(text []byte) error {
	s.text, s.input = text, *bytes.NewBuffer(text)
	s.decoder.Reset(&s.input, jsontext.AllowInvalidUTF8(true))
	_, err := s.decoder.ReadToken()
	return err
}

func (s *splitter) next() (json.RawMessage, error) {
	value, err := s.decoder.ReadValue()
	end := int(s.decoder.InputOffset())
	return s.text[end-len(value) : end : end], err
}

// line splits text that has not been validated. Unlike json.Unmarshal it refuses a repeated key, at
// any depth, because that would lose a value.
func (s *splitter) line(text []byte) (object, error) {
	if !opensWith(text, '{') {
		return nil, explainInvalid(text, nil)
	}
	o := make(object, 0, 4)
	err := s.open(text)
	for err == nil && s.decoder.PeekKind() != '}' {
		var name, value json.RawMessage
		if name, err = s.next(); err == nil {
			value, err = s.next()
			o = append(o, member{unquote(name), value})
		}
	}
	if err == nil {
		_, err = s.decoder.ReadToken()
	}
	if err != nil || int(s.decoder.InputOffset()) != len(text) {
		return nil, explainInvalid(text, err)
	}
	return o, nil
}

// object splits a part of a valid line, if it is an object.
func (s *splitter) object(value json.RawMessage) (object, bool) {
	if !opensWith(value, '{') {
		return nil, false
	}
	o, err := s.line(value)
	return o, err == nil
}

// list splits a part of a valid line, if it is a list.
func (s *splitter) list(value json.RawMessage) ([]json.RawMessage, bool) {
	if !opensWith(value, '[') {
		return nil, false
	}
	items := make([]json.RawMessage, 0, 4)
	err := s.open(value)
	for err == nil && s.decoder.PeekKind() != ']' {
		var item json.RawMessage
		item, err = s.next()
		items = append(items, item)
	}
	return items, err == nil
}

// names reads a list of strings, none of them empty. An empty list is not nil.
func (s *splitter) names(value json.RawMessage) ([]string, bool) {
	items, ok := s.list(value)
	names := make([]string, len(items))
	for i, item := range items {
		names[i] = unquote(item)
		ok = ok && names[i] != ""
	}
	return names, ok
}

// explainInvalid says why text is not one JSON object. The cause is the splitter's error, if any.
func explainInvalid(text []byte, cause error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](cause); ok && errors.Is(cause, jsontext.ErrDuplicateName) {
		return fmt.Errorf("the key %.60q appears twice in one object: keep one", syntax.JSONPointer.LastToken())
	}
	err := json.Unmarshal(text, new(json.RawMessage))
	if err == nil {
		return errors.New("the row must be a JSON object")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok && syntax.Offset > 0 {
		// Python's json module writes these.
		if rest := text[syntax.Offset-1:]; bytes.HasPrefix(rest, []byte("NaN")) || bytes.HasPrefix(rest, []byte("Infinity")) {
			return errors.New("not valid JSON, which has no NaN or Infinity: write null or a number")
		}
	}
	return fmt.Errorf("not valid JSON: %w", err)
}
