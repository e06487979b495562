package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// An object is a JSON object that keeps the order of its keys, which chat templates and Python's
// printing both show.
type object []member

type member struct {
	key   string
	value json.RawMessage
}

// parseObject splits valid JSON.
func parseObject(raw json.RawMessage) (object, error) {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	if opening, err := decoder.Token(); err != nil || opening != json.Delim('{') {
		return nil, errors.New("must be a JSON object")
	}
	var o object
	seen := map[string]bool{}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		m := member{key: fmt.Sprint(key)}
		if err := decoder.Decode(&m.value); err != nil {
			return nil, err
		}
		if seen[m.key] {
			return nil, fmt.Errorf("has the key %.60q twice: keep one", m.key)
		}
		seen[m.key] = true
		o = append(o, m)
	}
	return o, nil
}

// get returns nil for a key that is absent or null.
func (o object) get(key string) json.RawMessage {
	for _, m := range o {
		if m.key == key && string(m.value) != "null" {
			return m.value
		}
	}
	return nil
}

// text returns the value of a key that holds a string.
func (o object) text(key string) (string, bool) {
	var text string
	err := json.Unmarshal(o.get(key), &text)
	return text, err == nil
}

// filled reports whether a key holds more than an empty string, list or object.
func (o object) filled(key string) bool {
	value := o.get(key)
	return len(bytes.Trim(value, "\"[]{} \t")) > 0
}

func (o object) replace(key string, value json.RawMessage) {
	for i := range o {
		if o[i].key == key {
			o[i].value = value
		}
	}
}

func (o object) encode() json.RawMessage {
	members := make([][]byte, len(o))
	for i, m := range o {
		members[i] = fmt.Appendf(nil, "%s:%s", encodeString(m.key), []byte(m.value))
	}
	return fmt.Appendf(nil, "{%s}", bytes.Join(members, []byte(",")))
}

func encodeString(text string) json.RawMessage {
	encoded, _ := json.Marshal(text) // every string can be encoded
	return encoded
}
