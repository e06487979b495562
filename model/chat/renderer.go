package chat

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ardanlabs/jinja"
)

// renderer turns conversations into text with one chat template.
type renderer struct {
	origin      string // the file that the template came from
	template    *template
	err         error    // why there is no template
	namedTokens []member // bos_token and the like, which are variables of the template
	toolsets    toolsetCache
	habits
}

// newRenderer never fails, because a model is of use without its template. Rendering reports the error.
func newRenderer(origin, source string, namedTokens map[string]string) *renderer {
	r := &renderer{origin: origin}
	for name, text := range namedTokens {
		r.namedTokens = append(r.namedTokens, textMember(name, text))
	}
	if r.template, r.err = compileTemplate(source); r.err != nil {
		r.err = fmt.Errorf("%s: chat template: %w", origin, r.err)
		return r
	}
	r.probeMessages()
	r.probeTools()
	return r
}

func (r *renderer) variables(messages, tools jinja.Value, prompt bool) []member {
	return slices.Concat(r.namedTokens, []member{
		{"messages", messages},
		{"tools", tools},
		{"documents", jinja.None()},
		{"add_generation_prompt", jinja.NewBool(prompt)},
	})
}

// render returns a conversation's text, with the generation prompt if prompt is set.
func (r *renderer) render(messages []Message, o Options, prompt bool, now time.Time) (string, error) {
	if r.err != nil {
		return "", r.err
	}
	if len(messages) == 0 {
		return "", errors.New("a conversation needs at least one message")
	}
	tools, err := r.toolsets.get(o.Tools)
	if err != nil {
		return "", err
	}
	objects := make([]jinja.Value, len(messages))
	for i, m := range messages {
		objects[i] = r.adapt(m)
	}
	schemas := tools.schemas
	if r.ignoresTools {
		objects, schemas = r.asHermes(objects, tools), jinja.None()
	}
	variables := r.variables(jinja.NewList(objects), schemas, prompt)
	if tools.offered() {
		variables = append(variables, member{filterPrefix + "tojson", tools.toJSON})
	}
	if o.Effort != "" {
		variables = append(variables, textMember("reasoning_effort", o.Effort))
	}
	if o.Thinking != nil {
		variables = append(variables, member{"enable_thinking", jinja.NewBool(*o.Thinking)})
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
	if m.source == "" {
		return object
	}
	for _, key := range object.AsDict().OrderedKeys() {
		if field(object, key).IsNone() {
			deleteField(object, key) // as Transformers does
		}
	}
	if !field(object, "tool_calls").IsTruthy() {
		deleteField(object, "tool_calls") // Llama's templates reject an empty list
	}
	if field(object, "content").IsList() {
		r.flatten(object)
	}
	aliasReasoning(object)
	if r.quotesArguments {
		decodeArguments(object)
	}
	return object
}

// flatten turns a message's list content into a string, unless the template understands the list.
func (r *renderer) flatten(object jinja.Value) {
	role, content := stringField(object, "role"), field(object, "content")
	reasoning := joinParts(content, "thinking")
	if r.takesParts && reasoning == "" && (role == roleUser || role == roleAssistant) {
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

// decodeArguments decodes tool calls' arguments that are JSON strings, as OpenAI writes them. A template that
// expects objects would otherwise show the model its arguments inside quotes.
func decodeArguments(message jinja.Value) {
	for _, call := range listField(message, "tool_calls") {
		call = functionOf(call)
		if given := field(call, "arguments"); given.IsString() {
			if arguments, err := argumentObject(given); err == nil {
				call.AsDict().Set("arguments", arguments)
			}
		}
	}
}
