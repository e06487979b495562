package chat

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/go-json-experiment/json/jsontext"
)

// parseJSON decodes as Python's json.loads does: keys keep their order, and 1 stays apart from 1.0.
func parseJSON(data []byte) (jinja.Value, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data),
		jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	value, err := parseValue(decoder)
	if err == nil && len(bytes.Trim(data[decoder.InputOffset():], space)) == 0 {
		return value, nil
	}
	// The standard decoder is several times slower, but words its errors for people.
	return jinja.Undefined(), cmp.Or(json.Unmarshal(data, new(json.RawMessage)), err)
}

func parseValue(decoder *jsontext.Decoder) (jinja.Value, error) {
	token, err := decoder.ReadToken() // which also limits the nesting
	if err != nil {
		return jinja.Undefined(), err
	}
	switch token.Kind() {
	case '{':
		return parseObject(decoder)
	case '[':
		return parseList(decoder)
	case '"':
		return jinja.NewString(token.String()), nil
	case '0':
		return parseNumber(json.Number(token.String()))
	case 't', 'f':
		return jinja.NewBool(token.Bool()), nil
	}
	return jinja.None(), nil
}

func parseList(decoder *jsontext.Decoder) (jinja.Value, error) {
	var items []jinja.Value
	for decoder.PeekKind() != ']' {
		item, err := parseValue(decoder)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	_, err := decoder.ReadToken()
	return jinja.NewList(items), err
}

func parseObject(decoder *jsontext.Decoder) (jinja.Value, error) {
	object := jinja.NewDict()
	object.AsDict().Keys = make([]string, 0, 4)
	for {
		token, err := decoder.ReadToken()
		if err != nil || token.Kind() == '}' {
			return object, err
		}
		key := token.String() // the token is void after the next read
		value, err := parseValue(decoder)
		if err != nil {
			return value, err
		}
		object.AsDict().Set(key, value)
	}
}

func parseNumber(number json.Number) (jinja.Value, error) {
	if strings.ContainsAny(string(number), ".eE") {
		float, err := strconv.ParseFloat(string(number), 64)
		if err != nil {
			return jinja.Undefined(), errors.New("the number " + string(number) + " is too large")
		}
		return jinja.NewFloat(float), nil
	}
	if integer, err := number.Int64(); err == nil {
		return jinja.NewInt(integer), nil
	}
	return bigInteger(string(number)), nil
}

// bigInteger carries an integer beyond 64 bits through the engine, which has no type for it, as a callable
// whose name is the digits. Callables print as their name.
func bigInteger(digits string) jinja.Value {
	return jinja.NewCallable(digits, func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
		return jinja.Undefined(), errors.New("an integer is not callable")
	})
}

// field returns object[key], or Undefined if there is no such thing.
func field(object jinja.Value, key string) jinja.Value {
	if object.IsDict() {
		if value, ok := object.AsDict().Get(key); ok {
			return value
		}
	}
	return jinja.Undefined()
}

// stringField returns object[key] if that is a string, and otherwise "".
func stringField(object jinja.Value, key string) string {
	if value := field(object, key); value.IsString() {
		return value.AsString()
	}
	return ""
}

func deleteField(object jinja.Value, key string) {
	dict := object.AsDict()
	delete(dict.Data, key)
	dict.Keys = slices.DeleteFunc(dict.Keys, func(other string) bool { return other == key })
}

// listField returns the items of object[key] if that is a list.
func listField(object jinja.Value, key string) []jinja.Value {
	if value := field(object, key); value.IsList() {
		return value.AsList().Items
	}
	return nil
}

// member is a key of an object with its value.
type member struct {
	key   string
	value jinja.Value
}

func textMember(key, value string) member {
	return member{key, jinja.NewString(value)}
}

func newObject(members ...member) jinja.Value {
	object := jinja.NewDict()
	for _, m := range members {
		object.AsDict().Set(m.key, m.value)
	}
	return object
}

func deepCopy(value jinja.Value) jinja.Value {
	return mapLeaves(value, func(leaf jinja.Value) jinja.Value { return leaf })
}

// mapLeaves returns a copy of value with change applied to all that is not a list or object, keys included.
func mapLeaves(value jinja.Value, change func(jinja.Value) jinja.Value) jinja.Value {
	switch {
	case value.IsList():
		items := slices.Clone(value.AsList().Items)
		for i, item := range items {
			items[i] = mapLeaves(item, change)
		}
		return jinja.NewList(items)
	case value.IsDict():
		object := jinja.NewDict()
		for _, key := range value.AsDict().Keys {
			object.AsDict().Set(change(jinja.NewString(key)).AsString(), mapLeaves(field(value, key), change))
		}
		return object
	}
	return change(value)
}
