package lora

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// maxExpressions bounds the keys of a pattern that are not plain names, since each is tried on every module.
const maxExpressions = 256

var plainName = regexp.MustCompile(`^(\w|\\?\.)+$`)

// overrides is rank_pattern or alpha_pattern: the first key that matches the end of a module's name gives its value.
type overrides struct {
	values      []float64
	names       map[string]int // the index of each key that is a plain name
	expressions []expression
}

type expression struct {
	*regexp.Regexp
	index int
}

// parseOverrides reads token by token, because the order of the keys counts.
func parseOverrides(text json.RawMessage) (overrides, error) {
	o := overrides{names: map[string]int{}}
	if text == nil {
		return o, nil
	}
	var values map[string]float64
	if json.Unmarshal(text, &values) != nil {
		return o, errors.New("must map names or regular expressions to numbers")
	}
	tokens := json.NewDecoder(bytes.NewReader(text))
	for token, err := tokens.Token(); err == nil; token, err = tokens.Token() {
		if key, isKey := token.(string); isKey {
			if err := o.add(key, values[key]); err != nil {
				return o, err
			}
		}
	}
	return o, nil
}

func (o *overrides) add(key string, value float64) error {
	index := len(o.values)
	o.values = append(o.values, value)
	if plainName.MatchString(key) {
		o.names[strings.ReplaceAll(key, `\`, "")] = index
		return nil
	}
	if len(o.expressions) == maxExpressions {
		return fmt.Errorf("has more than %d regular expressions: use the modules' names", maxExpressions)
	}
	compiled, err := regexp.Compile(`^(?:.*\.)?(?:` + key + `)$`)
	if err != nil {
		return fmt.Errorf("has the key %.100q, which is not a supported regular expression: use the modules' names", key)
	}
	o.expressions = append(o.expressions, expression{compiled, index})
	return nil
}

// of returns a module's value, which is usual if no key matches.
func (o overrides) of(module string, usual float64) float64 {
	first := len(o.values)
	for _, end := range ends(module) {
		if index, found := o.names[end]; found {
			first = min(first, index)
		}
	}
	for _, e := range o.expressions {
		if e.index < first && e.MatchString(module) {
			first = e.index
		}
	}
	if first == len(o.values) {
		return usual
	}
	return o.values[first]
}
