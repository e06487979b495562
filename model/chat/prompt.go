package chat

import "strings"

// Prompt is Encode with the generation prompt in any case, so that the model starts a new turn even after one of
// its own.
func (f *Format) Prompt(messages []Message, o Options) ([]int32, error) {
	text, err := f.render(messages, o, true, f.now())
	if err != nil {
		return nil, err
	}
	return f.encode(text), nil
}

// CallOpening returns the text that commits the reply to a prompt to calling the named tool, or any tool if name
// is empty. The model goes on from there, and may still get the call wrong. The name must need no escaping.
func (f *Format) CallOpening(prompt []int32, name string, o Options) (string, error) {
	r := f.rendererFor(o)
	if r.syntax == nil {
		return "", r.unknownSyntax()
	}
	if f.endsInThinking(prompt) {
		return "\n" + thinkClose + "\n\n" + r.syntax.opening(name), nil
	}
	return r.syntax.opening(name), nil
}

// endsInThinking reports whether the last thing that a prompt does is to open a think block.
func (f *Format) endsInThinking(prompt []int32) bool {
	const enough = 2 * len(thinkOpen) // tokens for the tag and the white space after it
	tail := f.tokenizer.Decode(prompt[max(0, len(prompt)-enough):])
	return strings.HasSuffix(strings.TrimRight(tail, space), thinkOpen)
}

// The openings end where a token would: the space or = that comes next belongs to the following one.

func (taggedJSON) opening(name string) string {
	return callOpen + "\n" + jsonOpening(name, "arguments")
}

func (bareJSON) opening(name string) string {
	return jsonOpening(name, "parameters")
}

func (taggedXML) opening(name string) string {
	if name == "" {
		return callOpen + "\n<function"
	}
	return callOpen + "\n<function=" + name + ">\n"
}

func jsonOpening(name, argumentsKey string) string {
	if name == "" {
		return `{"name":`
	}
	return `{"name": "` + name + `", "` + argumentsKey + `":`
}
