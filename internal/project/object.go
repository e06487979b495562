package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// An object is a JSON object whose values are not decoded yet.
type object map[string]json.RawMessage

// parseObject splits valid JSON. Unlike json.Unmarshal it refuses a repeated key, which would lose a value.
func parseObject(raw json.RawMessage) (object, error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	if opening, err := decoder.Token(); err != nil || opening != json.Delim('{') {
		return nil, errors.New("must be a JSON object")
	}
	o := object{}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		key := fmt.Sprint(token)
		if o[key] != nil {
			return nil, fmt.Errorf("has the key %.60q twice: keep one", key)
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return nil, err
		}
		o[key] = value
	}
	return o, nil
}

// get returns nil for a key that is absent or null.
func (o object) get(key string) json.RawMessage {
	if string(o[key]) == "null" {
		return nil
	}
	return o[key]
}

// text returns "" for a key that does not hold a string.
func (o object) text(key string) string {
	var text string
	if err := json.Unmarshal(o.get(key), &text); err != nil {
		return ""
	}
	return text
}

// filled reports whether a key holds more than an empty string, list or object.
func (o object) filled(key string) bool {
	value := o.get(key)
	return len(bytes.Trim(value, "\"[]{} \t")) > 0
}
