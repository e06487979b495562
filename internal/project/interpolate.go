package project

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A reference is ${a.b}. One with a backslash before it is plain text, and one that is not closed an error.
var reference = regexp.MustCompile(`\\\$\{|\$\{([^{}]*)\}|\$\{`)

var (
	errReported = errors.New("the problem is another key's")
	errTooLong  = fmt.Errorf("passes the limits of a configuration (%d values, %d KiB, %d levels) once each ${...} is written out: use fewer",
		maxConfigValues, maxConfigBytes>>10, maxConfigDepth)
)

// An interpolation replaces each reference with the value of the key that it names, as OmegaConf does.
type interpolation struct {
	*settings
	open    []string        // the keys that are being resolved, outermost first
	settled map[string]bool // whether a key's value is good, once it is resolved
	size    expansion       // of all that was written out
}

// interpolate runs after the overrides, so that every reference to a key follows its override.
func (s *settings) interpolate() {
	for _, key := range slices.Clone(s.order) {
		if s.isSection(key) {
			s.copySection(key)
		}
	}
	i := interpolation{settings: s, settled: map[string]bool{}}
	for _, key := range s.order {
		_, _ = i.value(key) // it reports its own problems
	}
}

// copySection turns `a: ${b}` into a reference for each key of b that a lacks.
func (s *settings) copySection(key string) {
	e := s.entries[key]
	match := reference.FindStringSubmatch(e.node.Value)
	if match == nil || match[0] != e.node.Value {
		return
	}
	source := absoluteKey(key, match[1])
	if !s.isSection(source) || strings.HasPrefix(key+".", source+".") || s.entries[source].node != nil && s.isMisshapen(source) {
		return
	}
	for _, other := range slices.Clone(s.order) {
		name, inside := strings.CutPrefix(other, source+".")
		if copied := key + "." + name; inside && !s.isSection(other) && s.entries[copied].node == nil && len(s.order) < maxConfigValues {
			s.set(copied, entry{textNode("${" + other + "}"), e.position, e.turn})
			s.known[copied] = s.known[copied] || matches(s.dialect.keys(), copied)
		}
	}
	e.node = nullNode()
	s.set(key, e)
}

// absoluteKey resolves leading dots: one for the section of the key that holds the reference, two for its parent.
func absoluteKey(holder, name string) string {
	name = strings.TrimSpace(name)
	if !strings.HasPrefix(name, ".") {
		return name
	}
	for strings.HasPrefix(name, ".") {
		holder, name = sectionOf(holder), name[1:]
	}
	return strings.TrimPrefix(holder+"."+name, ".")
}

// value resolves a key in place. One that cannot be resolved is reported once, and keeps no value.
func (i *interpolation) value(key string) (*yaml.Node, error) {
	e := i.entries[key]
	good, settled := i.settled[key]
	if !settled && !i.isSection(key) && !mayHoldSecret(key) && key != "evals" && !evalEntry.MatchString(key) {
		i.open = append(i.open, key)
		node, err := i.expand(key, e.node)
		i.open = i.open[:len(i.open)-1]
		if err == nil && node != e.node && i.size.walk(node, 0, false) != nil {
			err = errTooLong
		}
		if good = err == nil; !good {
			node = nullNode()
			if !errors.Is(err, errReported) {
				i.fail(key, "%v", err)
			}
			i.unresolved = append(i.unresolved, key)
		}
		e.node = node
		i.entries[key], i.settled[key] = e, good
	}
	if !good {
		return nil, errReported
	}
	return e.node, nil
}

// expand returns the node itself if it holds no reference.
func (i *interpolation) expand(key string, node *yaml.Node) (*yaml.Node, error) {
	if resolved := resolve(node); resolved.Kind == yaml.ScalarNode {
		if !strings.Contains(resolved.Value, "${") {
			return node, nil
		}
		return i.expandText(key, resolved.Value)
	}
	copied := *resolve(node)
	copied.Content = slices.Clone(copied.Content)
	for n, child := range copied.Content {
		var err error
		if copied.Content[n], err = i.expand(key, child); err != nil {
			return nil, err
		}
	}
	if slices.Equal(copied.Content, resolve(node).Content) {
		return node, nil
	}
	return &copied, nil
}

// expandText keeps the type of a value that is one reference and nothing else.
func (i *interpolation) expandText(key, text string) (*yaml.Node, error) {
	var out strings.Builder
	end := 0
	for _, at := range reference.FindAllStringSubmatchIndex(text, -1) {
		out.WriteString(text[end:at[0]])
		if end = at[1]; text[at[0]] == '\\' {
			out.WriteString("${")
			continue
		}
		if at[2] < 0 {
			return nil, errors.New("has a ${ that is not closed, or that holds another: write ${section.key}, or \\${ for the text itself")
		}
		name := absoluteKey(key, text[at[2]:at[3]])
		node, err := i.lookUp(name)
		switch {
		case err != nil || at[1]-at[0] == len(text):
			return node, err
		case node.Kind != yaml.ScalarNode || isNull(node):
			return nil, fmt.Errorf("puts %.100s into a text, but that key has no single value: give it one", name)
		case out.Len()+len(node.Value) > maxConfigBytes-i.size.bytes:
			return nil, errTooLong
		}
		out.WriteString(node.Value)
	}
	return textNode(out.String() + text[end:]), nil
}

func (i *interpolation) lookUp(name string) (*yaml.Node, error) {
	resolver, _, isResolver := strings.Cut(name, ":")
	switch start := slices.Index(i.open, name); {
	case isResolver:
		return nil, fmt.Errorf("uses the resolver %.40q, but only ${section.key} works here: give the value as an override", resolver)
	case start >= 0:
		return nil, fmt.Errorf("is part of a cycle, %.300s -> %.100s: give one of these a value", strings.Join(i.open[start:], " -> "), name)
	case len(i.open) > maxConfigDepth:
		return nil, errTooLong
	case mayHoldSecret(name):
		return nil, fmt.Errorf("refers to %.100s, which may hold a secret and cannot be copied", name)
	case i.isSection(name) || name == "evals" || evalEntry.MatchString(name):
		return nil, fmt.Errorf("refers to the section %s: name one of its keys", name)
	case i.entries[name].node != nil:
		return i.value(name)
	case !i.known[name]:
		return nil, fmt.Errorf("refers to %.100q, which is not set: did you mean %s?", name, Nearest(name, i.order))
	}
	for _, r := range i.dialect.renames {
		if r.theirs == name && r.fallback != "" {
			return textNode(r.fallback), nil
		}
	}
	return nullNode(), nil
}
