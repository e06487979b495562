package chat

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// habits are what a template does, found by trying it.
type habits struct {
	takesParts      bool   // it understands content that is a list of text parts
	takesReasoning  bool   // it shows reasoning_content
	takesSystem     bool   // it shows a system message
	countsTurns     bool   // what it writes after a reply depends on the turns before
	afterReply      string // what it writes after the assistant's text
	ignoresTools    bool   // it does not show the tools' schemas, so hermes.go steps in
	quotesArguments bool   // it does not print a tool call's arguments, given as a JSON string, as they are
	syntax          syntax // how it writes a call; nil if we cannot read that
}

const (
	probeQuestion = `{"role": "user", "content": "Hi"}`
	probeTurn     = probeQuestion + `, {"role": "assistant", `
	probeReply    = probeTurn + `"content": "PROBE"}`
	probeSchemas  = `[{"type": "function", "function": {"name": "PROBE", "description": "Tries.", "parameters":
		{"type": "object", "properties": {"x": {"type": "integer", "description": "Any."}}, "required": ["x"]}}}]`
	probeCall = probeTurn + `"content": "", "tool_calls":
		[{"id": "call00001", "type": "function", "function": {"name": "PROBE", "arguments": `
)

func (r *renderer) probeMessages() {
	parts := r.try(`{"role": "user", "content": [{"type": "text", "text": "PROBE"}]},
		{"role": "assistant", "content": [{"type": "text", "text": "PROBE"}]}`, "null", false)
	r.takesParts = strings.Count(parts, "PROBE") == 2 && !strings.Contains(parts, "PROBE'")
	reasoned := r.try(probeTurn+`"content": "", "reasoning_content": "PROBE", "thinking": "PROBE"}`, "null", false)
	r.takesReasoning = strings.Contains(reasoned, "PROBE")
	instructed := r.try(`{"role": "system", "content": "PROBE"}, `+probeQuestion, "null", true)
	r.takesSystem = strings.Contains(instructed, "PROBE")
	_, r.afterReply, _ = strings.Cut(r.try(probeReply, "null", false), "PROBE")

	const exchange = probeReply + ", " + probeQuestion
	_, afterFirst, _ := strings.Cut(r.try(exchange, "null", true), "PROBE")
	_, afterSecond, _ := strings.Cut(r.try(probeTurn+`"content": "Hi"}, `+exchange, "null", true), "PROBE")
	r.countsTurns = afterFirst != afterSecond
}

func (r *renderer) probeTools() {
	prompt := r.try(probeQuestion, probeSchemas, true)
	if r.ignoresTools = prompt != "" && !strings.Contains(prompt, "PROBE"); r.ignoresTools {
		r.syntax = taggedJSON{}
		return
	}
	r.quotesArguments = !strings.Contains(r.try(probeCall+`"{\"x\":1}"}}]}`, probeSchemas, false), `{"x":1}`)

	// The template's syntax is the one that reads back the call that it was given.
	reply, err := continuation(prompt, r.try(probeCall+`{"x": 1}}}]}`, probeSchemas, false), "")
	if err != nil {
		return
	}
	reply = strings.TrimSuffix(reply, r.afterReply)
	for _, s := range []syntax{taggedJSON{}, taggedXML{}, bareJSON{}} {
		_, calls := findCalls(s, reply, toolset{schemas: mustParse(probeSchemas)})
		if len(calls) == 1 && calls[0].Name == "PROBE" && string(calls[0].Arguments) == `{"x": 1}` {
			r.syntax = s
			return
		}
	}
}

// try renders messages and tools written in JSON. The result is empty if the template rejects them.
func (r *renderer) try(messages, tools string, prompt bool) string {
	if r.err != nil {
		return ""
	}
	text, err := r.template.render(r.variables(mustParse("["+messages+"]"), mustParse(tools), prompt), time.Now())
	if errors.Is(err, errOverLimit) { // so would every other probe be, each after the full allowance
		r.err = fmt.Errorf("%s: chat template: %w", r.origin, err)
	}
	if err != nil {
		return ""
	}
	return text
}

func mustParse(probe string) jinja.Value {
	value, err := parseJSON([]byte(probe))
	if err != nil {
		panic("chat: a probe does not parse: " + err.Error())
	}
	return value
}
