package openai

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
)

// params is a request's members that have not been read yet. A null counts as left out. It keeps the first error,
// so that a route can read on and ask once, with finish.
type params struct {
	members map[string]json.RawMessage
	err     error
}

func readParams(r *http.Request) (*params, error) {
	body, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxBodyBytes))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, &failure{status: http.StatusRequestEntityTooLarge,
			message: fmt.Sprintf("the request is larger than the limit of %d bytes", tooLarge.Limit)}
	}
	p := &params{}
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), &p.members)
	}
	if _, otherValue := errors.AsType[*json.UnmarshalTypeError](err); otherValue {
		return nil, &failure{status: http.StatusBadRequest, message: "the request must be a JSON object"}
	}
	if err != nil {
		return nil, &failure{status: http.StatusBadRequest, message: "the request is not valid JSON: " + err.Error()}
	}
	maps.DeleteFunc(p.members, func(_ string, value json.RawMessage) bool { return isNull(value) })
	return p, nil
}

func isNull(value json.RawMessage) bool {
	return len(value) == 0 || string(value) == "null"
}

func (p *params) refuse(f *failure) {
	if p.err == nil {
		p.err = f
	}
}

// take removes a member and returns it, or nil.
func (p *params) take(name string) json.RawMessage {
	value := p.members[name]
	delete(p.members, name)
	return value
}

// read decodes a member into dst, and reports whether it was given and is what wanted describes.
func (p *params) read(name string, dst any, wanted string) bool {
	value := p.take(name)
	if value == nil {
		return false
	}
	if json.Unmarshal(value, dst) != nil {
		p.refuse(invalid(name, "must be %s", wanted))
		return false
	}
	return true
}

func (p *params) flag(name string, fallback bool) bool {
	p.read(name, &fallback, "true or false")
	return fallback
}

func (p *params) integer(name string, fallback, low, high int) int {
	return readBetween(p, name, "an integer", fallback, low, high)
}

func (p *params) number(name string, fallback, low, high float32) float32 {
	return readBetween(p, name, "a number", fallback, low, high)
}

func readBetween[T int | float32](p *params, name, kind string, fallback, low, high T) T {
	var value T
	wanted := fmt.Sprintf("%s from %v to %v", kind, low, high)
	if !p.read(name, &value, wanted) {
		return fallback
	}
	if value < low || value > high {
		p.refuse(invalid(name, "must be %s, not %v", wanted, value))
		return fallback
	}
	return value
}

// neutral accepts an unsupported parameter only with the value, in JSON, that changes nothing.
func (p *params) neutral(name, value string) {
	given := p.take(name)
	if given == nil {
		return
	}
	var got, want any
	if json.Unmarshal(given, &got) != nil || json.Unmarshal([]byte(value), &want) != nil || !reflect.DeepEqual(got, want) {
		p.refuse(unsupported(name, "is not supported: leave it out, or set it to %s", value))
	}
}

// ignore accepts parameters that cannot change the result.
func (p *params) ignore(names ...string) {
	for _, name := range names {
		delete(p.members, name)
	}
}

// finish returns the first error. A member that nothing has read is one, because it might change the result.
func (p *params) finish() error {
	if len(p.members) > 0 {
		name := slices.Min(slices.Collect(maps.Keys(p.members)))
		p.refuse(unsupported(fmt.Sprintf("%.100s", name), "is not a parameter that this route supports: leave it out"))
	}
	return p.err
}

// oneOrMore decodes a T or a list of them.
func oneOrMore[T any](value json.RawMessage) (list []T, ok bool) {
	var one T
	if json.Unmarshal(value, &one) == nil {
		return []T{one}, true
	}
	err := json.Unmarshal(value, &list)
	return list, err == nil
}
