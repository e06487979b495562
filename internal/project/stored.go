package project

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// UnmarshalJSON reads a Config that a run stored. A setting that did not exist then gets its default.
func (c *Config) UnmarshalJSON(text []byte) error {
	type fields Config
	*c = defaultConfig()
	return json.Unmarshal(text, (*fields)(c))
}

// Change is a setting that differs between two configs, with its values as JSON.
type Change struct{ Key, Old, New string }

// Changes returns the settings in which c differs from old, by key.
func (c Config) Changes(old Config) ([]Change, error) {
	before, after := map[string]string{}, map[string]string{}
	if err := flatten(before, "", old); err != nil {
		return nil, err
	}
	if err := flatten(after, "", c); err != nil {
		return nil, err
	}
	keys := maps.Clone(before)
	maps.Copy(keys, after)
	var changes []Change
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if before[key] != after[key] {
			changes = append(changes, Change{key, before[key], after[key]})
		}
	}
	return changes, nil
}

func flatten(values map[string]string, key string, value any) error {
	text, err := json.Marshal(value)
	if err != nil || !bytes.HasPrefix(text, []byte("{")) {
		values[key] = string(text)
		return err
	}
	var section map[string]json.RawMessage
	if err := json.Unmarshal(text, &section); err != nil {
		return err
	}
	for name, inner := range section {
		if err := flatten(values, strings.TrimPrefix(fmt.Sprint(key, ".", name), "."), inner); err != nil {
			return err
		}
	}
	return nil
}
