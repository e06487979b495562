package project

import (
	"encoding/json"
	"strings"
)

// variables are what $name can stand for in a row's messages.
type variables map[string]variable

type variable struct {
	value json.RawMessage
	// declared is true in the row's variables, which are meant for templating. A key of its metadata
	// may share a name with a symbol in LaTeX by accident.
	declared bool
}

// expand replaces the placeholders in some text of the current row.
func (p *rowParser) expand(text string) string {
	if !strings.Contains(text, "$") || p.row.Metadata == nil && p.row.Variables == nil {
		return text
	}
	if p.names == nil {
		p.names = variables{}
		for i, field := range []json.RawMessage{p.row.Metadata, p.row.Variables} {
			members, _ := splitObject(field)
			for _, m := range members {
				p.names[m.name] = variable{value: m.value, declared: i == 1}
			}
		}
	}
	return p.names.expand(text)
}

// mentions spares most text with a $ in it the work of being copied.
func (v variables) mentions(text string) bool {
	for part := range strings.SplitSeq(text[strings.IndexByte(text, '$')+1:], "$") {
		if name, _ := placeholder(part); v[name].value != nil {
			return true
		}
	}
	return false
}

// expand is Python's string.Template.safe_substitute, with two exceptions that keep LaTeX whole. Text
// that uses none of the names keeps its $$. And in text that holds $x$, a bare $x is not taken for a
// key of the metadata, which would often give the answer away.
func (v variables) expand(text string) string {
	if !v.mentions(text) {
		return text
	}
	var (
		out     strings.Builder
		symbols map[string]bool
		used    bool
	)
	out.Grow(len(text))
	for rest := text; ; {
		before, after, found := strings.Cut(rest, "$")
		if !found && !used {
			return text
		}
		out.WriteString(before)
		if !found {
			return out.String()
		}
		after, escaped := strings.CutPrefix(after, "$")
		name, length := placeholder(after)
		named, known := v[name]
		known = known && name != ""
		if known && !named.declared && length == len(name) {
			if symbols == nil {
				symbols = mathSymbols(text)
			}
			known = !symbols[name]
		}
		if known && !escaped {
			out.WriteString(pythonStr(named.value))
			rest, used = after[length:], true
			continue
		}
		out.WriteByte('$')
		rest, used = after, used || known && named.declared
	}
}

// placeholder reads the name or {name} that text starts with. The name is "" if there is none.
func placeholder(text string) (name string, length int) {
	inner, braced := strings.CutPrefix(text, "{")
	name = identifier(inner)
	switch {
	case !braced:
		return name, len(name)
	case strings.HasPrefix(inner[len(name):], "}"):
		return name, len(name) + len("{}")
	}
	return "", 0
}

func identifier(text string) string {
	for i := range len(text) {
		c := text[i]
		if letter := c == '_' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'; !letter && (i == 0 || c < '0' || c > '9') {
			return text[:i]
		}
	}
	return text
}

// mathSymbols finds the names written as $x$, where the second $ starts neither a placeholder nor $$.
func mathSymbols(text string) map[string]bool {
	symbols := map[string]bool{}
	parts := strings.Split(text, "$")
	for i := 1; i+1 < len(parts); i++ {
		next, _ := placeholder(parts[i+1])
		if doubled := parts[i+1] == "" && i+2 < len(parts); next == "" && !doubled {
			symbols[parts[i]] = true
		}
	}
	return symbols
}
