package project

import (
	"encoding/json"
	"strings"
	"testing"
)

const addCall = `{"id":"call_1","type":"function","function":{"name":"add","arguments":"{\"a\": 1}"}}`

func loadConversation(t *testing.T, messages ...string) (*Project, error) {
	t.Helper()
	enter(t, map[string]string{"train.jsonl": `{"messages": [` + strings.Join(messages, ",") + `]}`})
	return Load(".", Options{Overrides: []string{"dataset_type=sft"}})
}

func TestToolUseIsKeptAndEmptyFieldsAreDropped(t *testing.T) {
	const result = `{"role":"tool","tool_call_id":"call_1","content":{"sum":1}}`
	p, err := loadConversation(t,
		`{"role": "user", "content": "\u00e9 \ud83d", "tool_calls": null, "name": null}`,
		`{"role": "assistant", "content": null, "tool_calls": [`+addCall+`]}`,
		result,
		`{"role": "assistant", "content": "<tool_call>", "tool_calls": [ ]}`,
		`{"content": "2", "role": "tool"}`)
	must(t, err)
	got, err := json.Marshal(all(t, p.Train)[0].Messages)
	must(t, err)
	wantEqual(t, string(got), `[{"role":"user","content":"é �"},{"role":"assistant","tool_calls":[`+addCall+`],"content":""},`+
		result+`,{"role":"assistant","content":"\u003ctool_call\u003e"},{"content":"2","role":"tool"}]`)
}

func TestBadToolUseIsNamed(t *testing.T) {
	calling := func(calls string) string { return `{"role": "assistant", "tool_calls": ` + calls + `}` }
	with := func(arguments string) string { return calling(`[{"function": {"name": "add"` + arguments + `}}]`) }
	for messages, want := range map[string]string{
		calling(addCall):                  "message 1 needs tool_calls to be a list",
		calling(`[]`):                     "message 1 needs content",
		calling(`[{"name": "add"}]`):      "no function name in tool call 1",
		calling(`[` + addCall + `, 3]`):   "no function name in tool call 2",
		with(``):                          "arguments of tool call 1",
		with(`, "arguments": [1]`):        "arguments of tool call 1",
		with(`, "arguments": "{'a': 1}"`): "arguments of tool call 1",

		`{"role": "user", "content": "", "tool_calls": [` + addCall + `]}`:                      "only the assistant's",
		calling(`[`+addCall+`]`) + `, {"role": "tool", "tool_call_id": "call1", "content": ""}`: `did you mean "call_1"?`,
		with(`, "arguments": {}`) + `, {"role": "tool", "content": 3}`:                          "message 2 needs content",
	} {
		_, err := loadConversation(t, messages)
		wantProblems(t, err, want)
	}
}

func TestEveryBadMessageOfARowIsNamed(t *testing.T) {
	_, err := loadConversation(t, `{"role": "user"}`, `{"role": "gpt", "content": ""}`, `{"role": "tool", "content": ""}`, `1`)
	wantProblems(t, err, "message 1 needs content", "message 2 has the role", "message 4 must be")
}
