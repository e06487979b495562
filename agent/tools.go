package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"lockstep/model/chat"
)

// toolSchemas returns functions as OpenAI's tools, with the parameters in their order.
func toolSchemas(functions []Function) json.RawMessage {
	var tools []string
	for _, f := range functions {
		var properties, required []string
		for _, p := range f.Params {
			schema := "{}"
			if len(p.Schema) > 0 {
				schema = string(p.Schema)
			}
			properties = append(properties, quote(p.Name)+":"+schema)
			if len(p.Default) == 0 {
				required = append(required, quote(p.Name))
			}
		}
		tools = append(tools, fmt.Sprintf(
			`{"type":"function","function":{"name":%s,"description":%s,"parameters":{"type":"object","properties":{%s},"required":[%s]}}}`,
			quote(f.Name), quote(f.Doc), strings.Join(properties, ","), strings.Join(required, ",")))
	}
	return json.RawMessage("[" + strings.Join(tools, ",") + "]")
}

// withoutCalls takes a whole reply that calls nothing for the final answer.
func (m *move) withoutCalls(said string) {
	if m.turn.Truncated {
		m.Error = "the reply was too long, and was cut off"
		return
	}
	m.Thought, m.Finished, m.Message = said, true, said
}

// runCalls runs the turn's calls in order, since one may depend on what an earlier one did. Only launches that
// follow each other run at once.
func (m *move) runCalls(ctx context.Context) error {
	calls := m.turn.Calls
	results := make([]json.RawMessage, len(calls))
	errs := make([]error, len(calls))
	awaitAll := func() {
		for m.pending() && ctx.Err() == nil {
			i, result, err := m.Await(ctx)
			results[i], errs[i] = result, err
		}
	}
	for i, call := range calls {
		switch {
		case call.Err != nil:
			errs[i] = call.Err
		case call.Name == launchName:
			m.Begin(ctx, i, call.Name, call.Arguments)
		default:
			awaitAll()
			results[i], errs[i] = m.Call(ctx, call.Name, call.Arguments)
		}
	}
	awaitAll()

	m.calls = len(calls)
	for i, call := range calls {
		m.Code = lines(m.Code, call.Name+"("+string(call.Arguments)+")")
		text := plain(results[i])
		if errs[i] != nil {
			m.callErrors = append(m.callErrors, errs[i].Error())
			text = errorPrefix + errs[i].Error()
		} else {
			m.Output = lines(m.Output, text)
		}
		m.results = append(m.results, chat.ToolResult(call, text))
	}
	m.Error = lines(m.callErrors...)
	return nil
}
