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

// A splitter validates JSON and takes its first level apart, without copying. It serves one goroutine.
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
		return nil, fmt.Errorf("%w: write each row in { }, or end a table's name with .csv or .tsv", explainInvalid(text, nil))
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

// splitObject takes valid JSON apart, if it is an object. It checks nothing, which makes it several times
// faster than the decoder.
func splitObject(value json.RawMessage) (object, bool) {
	if !opensWith(value, '{') {
		return nil, false
	}
	o := make(object, 0, 4)
	for name, rest := cutValue(value[1:]); name != nil; name, rest = cutValue(rest) {
		value, rest = cutValue(rest)
		o = append(o, member{unquote(name), value})
	}
	return o, true
}

// splitList takes valid JSON apart, if it is a list.
func splitList(value json.RawMessage) ([]json.RawMessage, bool) {
	if !opensWith(value, '[') {
		return nil, false
	}
	items := make([]json.RawMessage, 0, 4)
	for item, rest := cutValue(value[1:]); item != nil; item, rest = cutValue(rest) {
		items = append(items, item)
	}
	return items, true
}

// cutValue returns the next name or value inside a valid object or list, and nil at its end.
func cutValue(text []byte) (value json.RawMessage, rest []byte) {
	start, depth := 0, 0
	for start < len(text) && (text[start] <= ' ' || text[start] == ',' || text[start] == ':') {
		start++
	}
	for i := start; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			i = closingQuote(text, i)
		case c == '{' || c == '[':
			depth++
		case (c == '}' || c == ']') && depth > 0:
			depth--
		case depth > 0:
		case i == start && (c == '}' || c == ']'):
			return nil, nil
		case c <= ' ' || c == ',' || c == ':' || c == '}' || c == ']':
			return text[start:i:i], text[i:]
		}
	}
	return nil, nil
}

// closingQuote finds the first quote after the opening one that an even number of backslashes precedes.
func closingQuote(text []byte, opening int) int {
	for i := opening; ; {
		distance := bytes.IndexByte(text[i+1:], '"')
		if distance < 0 {
			return len(text)
		}
		i += distance + 1
		backslashes := 0
		for text[i-1-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return i
		}
	}
}

// splitNames reads a list of strings, none of them empty. An empty list is not nil.
func splitNames(value json.RawMessage) ([]string, bool) {
	items, ok := splitList(value)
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
		} else if opensWith(rest, '\'') {
			return errors.New("not valid JSON, which needs double quotes: write it with json.dumps, not str or print")
		}
	}
	return fmt.Errorf("not valid JSON: %w", err)
}
