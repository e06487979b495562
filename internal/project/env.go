package project

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

const (
	envOptions     = "env.options"
	envChoices     = "number-search, textcraft, textcraft-synth, codegrep, FILE.py:Class or package.module:Class"
	agentMaxTokens = 512 // of one turn
)

func (s *settings) env() Env {
	e := Env{StepTimeout: 5 * time.Minute, Events: true}
	s.text("env.name", &e.Name)
	s.choice("env.actions", &e.Actions, "code", "tools", "text")
	s.choice("env.history", &e.History, "turns", "single")
	e.Reasoning = s.optionalFlag("env.reasoning")
	e.FilterErrors = s.optionalFlag("env.filter_errors")
	s.integer("env.max_steps", &e.MaxSteps, 1)
	s.seconds("env.step_timeout", &e.StepTimeout)
	s.flag("env.events", &e.Events)
	e.Options = s.options()
	if e.Name != "" {
		return e
	}
	if s.dialect != nil || slices.ContainsFunc(s.order, func(key string) bool { return strings.HasPrefix(key, "env.") && s.known[key] && s.filled(key) }) {
		s.fail("env.name", "is required: set it in the file or add env.name=NAME, with one of %s", envChoices)
	}
	return Env{}
}

func (s *settings) optionalFlag(key string) *bool {
	if !s.filled(key) {
		return nil
	}
	value := new(bool)
	s.flag(key, value)
	return value
}

// options takes any key, as only the environment knows which there are. A dotted name reaches into a section.
func (s *settings) options() json.RawMessage {
	options := map[string]any{}
	for _, key := range s.order {
		name, found := strings.CutPrefix(key, envOptions+".")
		if !found {
			continue
		}
		s.known[key] = true
		value, err := optionValue(s.entries[key])
		if err != nil {
			s.fail(key, "must be text, a finite number, true or false, or a list or section of those")
			continue
		}
		setOption(options, strings.Split(name, "."), value)
	}
	if len(options) == 0 {
		return nil
	}
	text, err := json.Marshal(options)
	if err != nil {
		s.fail(envOptions, "cannot be read: %v", err)
	}
	return text
}

// setOption removes an option that is set to null, so that it has its default.
func setOption(section map[string]any, path []string, value any) {
	switch name := path[0]; {
	case len(path) > 1:
		inner, isSection := section[name].(map[string]any)
		if !isSection {
			inner = map[string]any{}
			section[name] = inner
		}
		setOption(inner, path[1:], value)
	case value == nil:
		delete(section, name)
	default:
		section[name] = value
	}
}

// optionValue gives an override the type that it would have in the file.
func optionValue(e entry) (any, error) {
	node := e.node
	if e.turn > 0 && node.Tag == "!!str" {
		if typed := typedOverride(node.Value); typed != nil {
			node = typed
		}
	}
	keepDates(node)
	var value any
	if err := node.Decode(&value); err != nil {
		return nil, err
	}
	_, err := json.Marshal(value)
	return value, err
}

// typedOverride returns nil for text that is best taken as it stands, like "a: b" or "a #b".
func typedOverride(text string) *yaml.Node {
	documents, err := parseDocuments([]byte(text))
	if err != nil || len(documents) != 1 {
		return nil
	}
	node := documents[0].Content[0]
	if node.Style == 0 && node.Value != text || new(expansion).walk(node, 0, false) != nil {
		return nil
	}
	return node
}

// keepDates makes 2024-01-31 reach the environment as it was written.
func keepDates(node *yaml.Node) {
	if node = resolve(node); node.Tag == "!!timestamp" {
		node.Tag = "!!str"
	}
	for _, child := range node.Content {
		keepDates(child)
	}
}
