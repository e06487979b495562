package chat

import (
	"regexp"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
)

// Prompt is Encode with the generation prompt in any case, so that the model starts a new turn even after one of
// its own.
func (f *Format) Prompt(messages []Message, o Options) ([]int32, error) {
	return f.encodeConversation(messages, o, true)
}

// CallOpening returns the text that commits the reply to a prompt to calling the named tool, or any tool if name
// is empty. The model goes on from there, and may still get the call wrong. The name must need no escaping.
func (f *Format) CallOpening(prompt []int32, name string, o Options) (string, error) {
	if f.harmony != nil {
		return harmonyCallOpening(name), nil
	}
	r := f.rendererFor(o)
	if r.syntax == nil {
		return "", r.unknownSyntax()
	}
	tools, err := r.toolsets.get(o.Tools)
	if err != nil {
		return "", err
	}
	argument := ""
	if tools.offered() {
		argument = certainArgument(field(tools.function(name), "parameters"))
	}
	opening := r.syntax.opening(name, argument)
	if f.endsInThinking(prompt) {
		opening = "\n" + thinkClose + "\n\n" + opening
	}
	return opening, nil
}

var plainName = regexp.MustCompile(`^\w+$`)

// certainArgument returns a schema's first property if every call has it, or "". Small models need that much of a
// start: after the name alone they copy the placeholder from their instructions.
func certainArgument(parameters jinja.Value) string {
	properties := field(parameters, "properties")
	if !properties.IsDict() || len(properties.AsDict().Keys) == 0 {
		return ""
	}
	first := properties.AsDict().Keys[0]
	isFirst := func(name jinja.Value) bool { return name.IsString() && name.AsString() == first }
	if !plainName.MatchString(first) || !slices.ContainsFunc(listField(parameters, "required"), isFirst) {
		return ""
	}
	return first
}

// endsInThinking reports whether the last thing that a prompt does is to open a think block.
func (f *Format) endsInThinking(prompt []int32) bool {
	const enough = 2 * len(thinkOpen) // tokens for the tag and the white space after it
	tail := f.tokenizer.Decode(prompt[max(0, len(prompt)-enough):])
	return strings.HasSuffix(strings.TrimRight(tail, space), thinkOpen)
}

// The openings end where a token would: the space or = that comes next belongs to the following one.

func (taggedJSON) opening(name, argument string) string {
	return callOpen + "\n" + jsonOpening(name, "arguments", argument)
}

func (bareJSON) opening(name, argument string) string {
	return jsonOpening(name, "parameters", argument)
}

func (taggedXML) opening(name, argument string) string {
	switch {
	case name == "":
		return callOpen + "\n<function"
	case argument == "":
		return callOpen + "\n<function=" + name + ">\n"
	}
	return callOpen + "\n<function=" + name + ">\n<parameter=" + argument + ">\n"
}

func jsonOpening(name, argumentsKey, argument string) string {
	switch {
	case name == "":
		return `{"name":`
	case argument == "":
		return `{"name": "` + name + `", "` + argumentsKey + `":`
	}
	return `{"name": "` + name + `", "` + argumentsKey + `": {"` + argument + `":`
}
