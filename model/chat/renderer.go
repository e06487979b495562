package chat

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// renderer turns conversations into text with one chat template.
type renderer struct {
	origin      string // the file that the template came from
	template    *template
	err         error             // why there is no template
	namedTokens map[string]string // bos_token and the like, which are variables of the template

	// What the template does, found by trying it.
	takesParts      bool   // it understands content that is a list of text parts
	takesReasoning  bool   // it shows reasoning_content
	quotesArguments bool   // it does not print a tool call's arguments, given as a JSON string, as they are
	afterReply      string // what it writes after the assistant's text
}

// newRenderer never fails, because a model is of use without its template. Rendering reports the error.
func newRenderer(origin, source string, namedTokens map[string]string) *renderer {
	r := &renderer{origin: origin, namedTokens: namedTokens}
	if r.template, r.err = compileTemplate(source); r.err != nil {
		r.err = fmt.Errorf("%s: chat template: %w", origin, r.err)
		return r
	}
	const question = `{"role": "user", "content": "Hi"}, {"role": "assistant", `
	parts := r.try(`{"role": "user", "content": [{"type": "text", "text": "PROBE"}]},
		{"role": "assistant", "content": [{"type": "text", "text": "PROBE"}]}`)
	r.takesParts = strings.Count(parts, "PROBE") == 2 && !strings.Contains(parts, "PROBE'")
	reasoned := r.try(question + `"content": "", "reasoning_content": "PROBE", "thinking": "PROBE"}`)
	r.takesReasoning = strings.Contains(reasoned, "PROBE")
	call := r.try(question + `"content": "",
		"tool_calls": [{"type": "function", "function": {"name": "f", "arguments": "{\"PROBE\":1}"}}]}`)
	r.quotesArguments = !strings.Contains(call, `{"PROBE":1}`)
	_, r.afterReply, _ = strings.Cut(r.try(question+`"content": "PROBE"}`), "PROBE")
	return r
}

// try renders messages written in JSON. The result is empty if the template rejects them.
func (r *renderer) try(messages string) string {
	list, err := parseJSON([]byte("[" + messages + "]"))
	if err != nil {
		panic("chat: a probe does not parse: " + err.Error())
	}
	text, err := r.template.render(r.variables(list, jinja.None(), false), time.Now())
	if err != nil {
		return ""
	}
	return text
}

func (r *renderer) variables(messages, tools jinja.Value, prompt bool) map[string]jinja.Value {
	variables := map[string]jinja.Value{
		"messages":              messages,
		"tools":                 tools,
		"documents":             jinja.None(),
		"add_generation_prompt": jinja.NewBool(prompt),
	}
	for name, text := range r.namedTokens {
		variables[name] = jinja.NewString(text)
	}
	return variables
}

// render returns a conversation's text, with the generation prompt if prompt is set.
func (r *renderer) render(messages []Message, o Options, prompt bool, now time.Time) (string, error) {
	if r.err != nil {
		return "", r.err
	}
	if len(messages) == 0 {
		return "", errors.New("a conversation needs at least one message")
	}
	tools, err := o.tools()
	if err != nil {
		return "", err
	}
	objects := make([]jinja.Value, len(messages))
	for i, m := range messages {
		objects[i] = r.adapt(m)
	}
	variables := r.variables(jinja.NewList(objects), tools, prompt)
	if o.Thinking != nil {
		variables["enable_thinking"] = jinja.NewBool(*o.Thinking)
	}
	text, err := r.template.render(variables, now)
	if err != nil {
		return "", fmt.Errorf("the chat template in %s rejects the conversation: %w", r.origin, err)
	}
	return text, nil
}

// adapt returns a message in the form that the template understands.
func (r *renderer) adapt(m Message) jinja.Value {
	object := m.object()
	for _, key := range object.AsDict().OrderedKeys() {
		if field(object, key).IsNone() {
			deleteField(object, key) // as Transformers does
		}
	}
	if field(object, "content").IsList() {
		r.flatten(object)
	}
	aliasReasoning(object)
	return object
}

// flatten turns a message's list content into a string, unless the template understands the list.
func (r *renderer) flatten(object jinja.Value) {
	role, content := stringField(object, "role"), field(object, "content")
	reasoning := joinParts(content, "thinking")
	if r.takesParts && reasoning == "" && (role == "user" || role == roleAssistant) {
		return
	}
	text := joinParts(content, "text")
	if reasoning != "" && r.takesReasoning && role == roleAssistant {
		object.AsDict().Set(reasoningKey, jinja.NewString(reasoning))
	} else if reasoning != "" {
		text = thinkBlock(reasoning) + text
	}
	object.AsDict().Set("content", jinja.NewString(text))
}

// tools returns the list of schemas as a fresh value, or None.
func (o Options) tools() (jinja.Value, error) {
	if len(o.Tools) == 0 {
		return jinja.None(), nil
	}
	tools, err := parseJSON(o.Tools)
	if err != nil {
		return tools, fmt.Errorf("tools: %w", err)
	}
	notObject := func(tool jinja.Value) bool { return !tool.IsDict() }
	if !tools.IsNone() && (!tools.IsList() || slices.ContainsFunc(tools.AsList().Items, notObject)) {
		return tools, errors.New(`tools must be a list of schemas like {"type": "function", "function": {...}}`)
	}
	return tools, nil
}
