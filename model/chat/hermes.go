package chat

import (
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// A template that ignores tools is given them as ordinary messages, in the convention of the Hermes models. Calls
// and results are laid out as by Qwen's templates.

// hermesPreamble is terse because every row of a training run pays for it.
func hermesPreamble(schemas []jinja.Value) string {
	lines := []string{"<tools>"}
	for _, schema := range schemas {
		lines = append(lines, compactJSON(functionOf(schema)))
	}
	lines = append(lines, "</tools>",
		"To use a tool, write "+callOpen+`{"name": ..., "arguments": {...}}`+callClose)
	return strings.Join(lines, "\n")
}

// asHermes turns tools, calls and results into text. It may change the messages.
func (r *renderer) asHermes(messages []jinja.Value, tools toolset) []jinja.Value {
	var out []jinja.Value
	for len(messages) > 0 {
		results := slices.IndexFunc(messages, func(m jinja.Value) bool { return stringField(m, "role") != roleTool })
		if results < 0 {
			results = len(messages)
		}
		if results > 0 {
			out = append(out, hermesResults(messages[:results]))
		} else {
			out = append(out, withHermesCalls(messages[0]))
		}
		messages = messages[max(1, results):]
	}
	if tools.offered() {
		return r.withPreamble(out, tools.preamble)
	}
	return out
}

// withPreamble puts the preamble first, where rows that differ in their system message still share it.
func (r *renderer) withPreamble(messages []jinja.Value, preamble string) []jinja.Value {
	first := messages[0]
	if r.takesSystem && stringField(first, "role") != roleSystem {
		return slices.Insert(messages, 0, newObject(textMember("role", roleSystem), textMember("content", preamble)))
	}
	if content := textOf(field(first, "content")); content != "" {
		preamble += "\n\n" + content
	}
	first.AsDict().Set("content", jinja.NewString(preamble))
	return messages
}

func withHermesCalls(message jinja.Value) jinja.Value {
	if !message.AsDict().Has("tool_calls") {
		return message
	}
	var lines []string
	if content := textOf(field(message, "content")); content != "" {
		lines = append(lines, content)
	}
	for _, call := range listField(message, "tool_calls") {
		function := functionOf(call)
		arguments := field(function, "arguments")
		if object, err := argumentObject(arguments); err == nil {
			arguments = object
		}
		body := newObject(member{"name", field(function, "name")}, member{"arguments", arguments})
		lines = append(lines, callOpen, defaultJSONStyle().format(body), callClose)
	}
	deleteField(message, "tool_calls")
	message.AsDict().Set("content", jinja.NewString(strings.Join(lines, "\n")))
	return message
}

func hermesResults(results []jinja.Value) jinja.Value {
	var lines []string
	for _, result := range results {
		lines = append(lines, "<tool_response>", textOf(field(result, "content")), "</tool_response>")
	}
	return newObject(textMember("role", roleUser), textMember("content", strings.Join(lines, "\n")))
}
