package chat

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// harmonyNotes returns a conversation as notes, with all of its analysis.
func (f *Format) harmonyNotes(messages []Message, o Options) ([]note, error) {
	if len(messages) == 0 {
		return nil, errors.New("a conversation needs at least one message")
	}
	effort, err := harmonyEffort(o)
	if err != nil {
		return nil, err
	}
	tools, err := f.standard.toolsets.get(o.Tools)
	if err != nil {
		return nil, err
	}
	var instructions []string
	for len(instructions) < len(messages) && instructs(messages[len(instructions)]) {
		instructions = append(instructions, messages[len(instructions)].Content)
	}
	w := noteWriter{notes: []note{systemNote(effort, f.now(), tools.offered())}}
	w.notes = append(w.notes, developerNotes(paragraphs(instructions...), tools.preamble)...)
	for i := len(instructions); i < len(messages); i++ {
		if err := w.add(messages[i]); err != nil {
			return nil, fmt.Errorf("message %d: %w", i+1, err)
		}
	}
	return w.end(), nil
}

func instructs(m Message) bool { return m.Role == roleSystem || m.Role == roleDeveloper }

// noteWriter turns messages into notes. Sampling stops at each call, so a turn with several becomes as many turns,
// each followed by its result.
type noteWriter struct {
	notes []note
	open  []exchange // the latest turn's calls, while results may still come
}

type exchange struct {
	id, name string
	call     note // zero if it is in the context already
	result   note // zero until it comes
}

func (w *noteWriter) add(m Message) error {
	if m.Role == roleTool {
		return w.addResult(m)
	}
	w.end()
	switch {
	case instructs(m):
		w.notes = append(w.notes, developerNotes(m.Content, "")...)
	case m.Role == roleUser:
		w.notes = append(w.notes, note{author: roleUser, text: m.Content})
	case m.Role == roleAssistant:
		return w.addTurn(m)
	default:
		return fmt.Errorf("its role must be system, developer, user, assistant or tool, not %.40q", m.Role)
	}
	return nil
}

func (w *noteWriter) addTurn(m Message) error {
	object := m.object()
	reasoning, text := partReasoning(object, m.Content)
	if reasoning != "" {
		w.notes = append(w.notes, note{author: roleAssistant, channel: channelAnalysis, text: reasoning})
	}
	w.open = exchangesOf(object)
	switch {
	case slices.ContainsFunc(w.open, func(e exchange) bool { return e.name == "" }):
		return errors.New(`each of its tool_calls needs a function with a "name"`)
	case len(w.open) == 0:
		w.notes = append(w.notes, note{author: roleAssistant, channel: channelFinal, text: text})
	case text != "":
		w.notes = append(w.notes, note{author: roleAssistant, channel: channelCommentary, text: text})
	}
	return nil
}

// partReasoning finds a turn's reasoning under a key, in thinking parts, or in a think block that opens its content.
func partReasoning(object jinja.Value, content string) (reasoning, text string) {
	for _, key := range reasoningKeys {
		reasoning = cmp.Or(reasoning, stringField(object, key))
	}
	if parts := field(object, "content"); parts.IsList() {
		reasoning = cmp.Or(joinParts(parts, "thinking"), reasoning)
	}
	block, opened := strings.CutPrefix(strings.TrimLeft(content, space), thinkOpen)
	if !opened {
		return reasoning, content
	}
	block, text, _ = strings.Cut(block, thinkClose)
	return paragraphs(reasoning, strings.Trim(block, "\r\n")), strings.TrimLeft(text, "\r\n")
}

func exchangesOf(turn jinja.Value) (exchanges []exchange) {
	for _, call := range listField(turn, "tool_calls") {
		name := stringField(functionOf(call), "name")
		text := argumentText(field(functionOf(call), "arguments"))
		exchanges = append(exchanges, exchange{
			id: stringField(call, "id"), name: name,
			call: note{author: roleAssistant, recipient: functionPrefix + name, channel: channelCommentary, text: text},
		})
	}
	return exchanges
}

// argumentText keeps a string as it is, since a model may have written it.
func argumentText(arguments jinja.Value) string {
	switch {
	case arguments.IsString():
		return cmp.Or(arguments.AsString(), "{}")
	case arguments.IsUndefined(), arguments.IsNone():
		return "{}"
	}
	return compactJSON(arguments)
}

// addResult finds a result's call by its id, or else by its name, or else by its place.
func (w *noteWriter) addResult(m Message) error {
	object := m.object()
	id, name := stringField(object, "tool_call_id"), stringField(object, "name")
	i := w.waiting(func(e exchange) bool { return id != "" && e.id == id })
	if i < 0 {
		i = w.waiting(func(e exchange) bool { return name == "" || e.name == name })
	}
	if i < 0 && !field(object, "name").IsString() {
		return errors.New(`a tool's result needs a call before it, or the tool's "name"`)
	}
	if i < 0 { // it answers a malformed call, which is not among the tool_calls
		i, w.open = len(w.open), append(w.open, exchange{name: name})
	}
	author := strings.TrimSuffix(functionPrefix+w.open[i].name, ".")
	w.open[i].result = note{author: author, recipient: roleAssistant, channel: channelCommentary, text: m.Content}
	return nil
}

func (w *noteWriter) waiting(matches func(exchange) bool) int {
	return slices.IndexFunc(w.open, func(e exchange) bool { return e.result == note{} && matches(e) })
}

// end writes the open exchanges, and returns all notes.
func (w *noteWriter) end() []note {
	for _, e := range w.open {
		for _, n := range []note{e.call, e.result} {
			if n != (note{}) {
				w.notes = append(w.notes, n)
			}
		}
	}
	w.open = nil
	return w.notes
}
