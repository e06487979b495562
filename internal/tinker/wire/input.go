package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// ErrNotText is the cause of the error for an input with an image or audio in it.
var ErrNotText = errors.New("this server takes text tokens only")

func errNotText(kind string) error {
	return fmt.Errorf("the input has a chunk of type %.40q: %w", kind, ErrNotText)
}

// ModelInput is a sequence of tokens. On the wire it is a list of chunks, which decoding joins.
type ModelInput []int32

const textChunk = "encoded_text"

type chunk struct {
	Type   string  `json:"type"`
	Tokens []int32 `json:"tokens"`
}

// MarshalJSON implements json.Marshaler.
func (m ModelInput) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string][]chunk{"chunks": {{Type: textChunk, Tokens: orEmpty(m)}}})
}

// UnmarshalJSON implements json.Unmarshaler.
func (m *ModelInput) UnmarshalJSON(text []byte) error {
	var input struct {
		Chunks json.RawMessage `json:"chunks"`
	}
	if err := json.Unmarshal(text, &input); err != nil {
		return err
	}
	*m = nil
	return eachElement(input.Chunks, func(c chunk) error {
		switch {
		case c.Type != "" && c.Type != textChunk:
			return errNotText(c.Type)
		case c.Tokens == nil: // older clients leave out the type of an image too
			return fmt.Errorf("the input has a chunk without tokens, such as an image: %w", ErrNotText)
		}
		*m = append(*m, c.Tokens...)
		return nil
	})
}

// eachElement decodes a JSON list one element at a time, so that visit can refuse a long one early.
func eachElement[T any](list []byte, visit func(T) error) error {
	if len(list) == 0 || string(list) == "null" {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(list))
	if opening, err := decoder.Token(); err != nil || opening != json.Delim('[') {
		return fmt.Errorf("%.40q is not a list", list)
	}
	for decoder.More() {
		var element T
		if err := decoder.Decode(&element); err != nil {
			return err
		}
		if err := visit(element); err != nil {
			return err
		}
	}
	return nil
}

// orEmpty keeps a nil list from being written as null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
