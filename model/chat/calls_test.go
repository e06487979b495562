package chat

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

func withTools() Options {
	return Options{Tools: json.RawMessage(`[{"type": "function", "function": {"name": "add", "description": "Adds.",
		"parameters": {"type": "object", "properties": {"a": {"type": "integer"}, "text": {"type": "string"},
		"maybe": {"type": ["string", "null"]}, "either": {"anyOf": [{"type": "string"}, {"type": "number"}]}}}}}]`)}
}

func tagged(body string) string {
	return "<tool_call>\n" + body + "\n</tool_call>"
}

// callCase lists the calls in a reply: a name and arguments, or "!" and part of the error.
type callCase struct {
	reply string
	want  []string
}

func checkCalls(t *testing.T, f *Format, cases []callCase) {
	t.Helper()
	for _, c := range cases {
		_, calls := f.Calls(Message{Role: "assistant", Content: c.reply}, 1, withTools())
		same := slices.EqualFunc(calls, c.want, func(call Call, want string) bool {
			if part, malformed := strings.CutPrefix(want, "!"); malformed {
				return call.Err != nil && strings.Contains(call.Err.Error(), part)
			}
			return call.Err == nil && call.Name+string(call.Arguments) == want
		})
		if !same {
			t.Errorf("%q\n got %s\nwant %q", c.reply, calls, c.want)
		}
	}
}

const (
	addOne     = `{"name": "add", "arguments": {"a": 1}}`
	addOneRead = `add{"a": 1}`
)

func TestTaggedJSONCalls(t *testing.T) {
	good := tagged(addOne)
	checkCalls(t, withFixtureTemplate(t, "tagged"), []callCase{
		{"No call. " + addOne, nil},
		{"First " + good + " then " + tagged(`{"name":"plus"}`), []string{addOneRead, "plus{}"}},
		{tagged(`{"name": "add", "arguments": "{\"z\":1.0,\"a\":1}"}`), []string{`add{"z": 1.0, "a": 1}`}},
		{
			tagged(`{"name": "add", "arguments": {"text": "</tool_call><tool_call></think><think>"}}`) + good,
			[]string{`add{"text": "</tool_call><tool_call></think><think>"}`, addOneRead},
		},
		{tagged(`{"arguments": {}}`) + good, []string{`!"name"`, addOneRead}},
		{tagged(`[1]`) + tagged(`{"name": 1}`) + good, []string{`!"name"`, `!"name"`, addOneRead}},
		{tagged(`{"name": "add", "arguments": {"a": 1}`) + good, []string{"!not valid JSON", addOneRead}},
		{`<tool_call>{"name": "add</tool_call>` + good, []string{"!not valid JSON", addOneRead}},
		{tagged("") + good, []string{"!not valid JSON", addOneRead}},
		{tagged(`{"name": "add", "arguments": [1]}`) + good, []string{"!JSON object", addOneRead}},
		{tagged(`{"name": "add", "arguments": "{"}`) + good, []string{"!JSON object", addOneRead}},
		{tagged(`{"name": "add", "arguments": {"a": 1e999}}`) + good, []string{"!too large", addOneRead}},
		{tagged(addOne+"}") + good, []string{"!extra text", addOneRead}},
		{"<tool_call>" + addOne + good + "<tool_call>" + addOne, []string{"!closing tag", addOneRead, "!closing tag"}},
	})
}

func TestCallsInThinkingAreNotCalls(t *testing.T) {
	good, other := tagged(addOne), tagged(`{"name": "other"}`)
	checkCalls(t, withFixtureTemplate(t, "thinking"), []callCase{
		{"<think>" + other + "</think>" + good, []string{addOneRead}},
		{"<think>I write <tool_call> next</think>" + good, []string{addOneRead}},
		{good + "<think>" + other + "</think>", []string{addOneRead}},
		{other + "</think>" + good, []string{addOneRead}},
		{"<think>" + good, nil},
	})
	checkCalls(t, withFixtureTemplate(t, "reasoner"), []callCase{ // its prompt opens the block
		{good, nil},
		{"I write <tool_call> next</think>" + good, []string{addOneRead}},
	})
}

func TestBareJSONCalls(t *testing.T) {
	const good = `{"name": "add", "parameters": {"a": 1}}`
	checkCalls(t, withFixtureTemplate(t, "headers"), []callCase{
		{"\n" + good, []string{addOneRead}},
		{"Let me see.<|python_tag|>" + good, []string{addOneRead}},
		{good + "; " + good + "\n" + `{"name": "add"}`, []string{addOneRead, addOneRead, "add{}"}},
		{`{"type": "function", "name": "plus", "parameters": "{}"}`, []string{"plus{}"}},
		{"<think>" + good + "</think>\n" + good, []string{addOneRead}},
		{`{"name": "add", "parameters": {"a": 1}; ` + good, []string{"!not valid JSON", addOneRead}},
		{`{"parameters": {}}` + "\n" + good, []string{`!"name"`, addOneRead}},
		{"<|python_tag|>print(1)<|python_tag|>" + good, []string{"!not valid JSON", addOneRead}},
		{`{"name": "Ada", "born": 1815}`, nil},
		{"{1, 2} is a set", nil},
		{"A call looks like " + good, nil},
	})
}

func TestTaggedXMLCalls(t *testing.T) {
	call := func(pairs ...string) string {
		body := "<function=add>\n"
		for pair := range slices.Chunk(pairs, 2) {
			body += fmt.Sprintf("<parameter=%s>\n%s\n</parameter>\n", pair[0], pair[1])
		}
		return tagged(body + "</function>")
	}
	good := call("a", "1")
	checkCalls(t, withFixtureTemplate(t, "parameters"), []callCase{
		{call() + good, []string{"add{}", addOneRead}},
		{call("text", "1", "maybe", "None", "either", "2"), []string{`add{"text": "1", "maybe": null, "either": 2}`}},
		{call("maybe", "True", "a", "one", "b", "True"), []string{`add{"maybe": "True", "a": "one", "b": true}`}},
		{call("text", "\n </parameter> </tool_call>\n"), []string{`add{"text": "\n </parameter> </tool_call>\n"}`}},
		{strings.Replace(good, "</parameter>", "", 1) + good, []string{"!</parameter>", addOneRead}},
		{strings.Replace(good, "</function>", "", 1) + good, []string{"!</function>", addOneRead}},
		{strings.Replace(good, "</tool_call>", "", 1) + good, []string{"!closing tag", addOneRead}},
		{tagged(addOne) + good, []string{"!<function=NAME>", addOneRead}},
	})
}

func TestCallsMoveOutOfTheContent(t *testing.T) {
	f := mustLoad(t, "testdata/chatml")
	reply := Message{Role: "assistant", Content: "<tool_call>x</tool_call> Adding.\n" + tagged(addOne)}
	message, calls := f.Calls(reply, 3, withTools())
	want := decode[[]Message](t, `[
		{"role": "assistant", "content": "<tool_call>x</tool_call> Adding.", "tool_calls":
			[{"id": "call_3_1", "type": "function", "function": {"name": "add", "arguments": "{\"a\": 1}"}}]},
		{"role": "tool", "tool_call_id": "call_3_0", "name": "", "content": "no"}]`)
	if got := []Message{message, ToolResult(calls[0], "no")}; !slices.Equal(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
	if message, calls = f.Calls(reply, 3, Options{Tools: json.RawMessage("[]")}); message != reply || calls != nil {
		t.Errorf("with no tools on offer, got %+v and %s", message, calls)
	}
	reply.Content = " 42\n"
	if message, _ = f.Calls(reply, 3, withTools()); message != reply {
		t.Errorf("a reply without calls became %+v", message)
	}
}

func TestUnknownCallFormatIsAnError(t *testing.T) {
	f := withTemplate(t, `{{ tools | tojson }}{% for m in messages %}{{ m.content }}`+
		`{% for c in m.tool_calls %}CALL {{ c.function.name }}{% endfor %}{% endfor %}`)
	if err := f.Check(Options{}); err != nil {
		t.Errorf("without tools: %v", err)
	}
	wantError(t, f.Check(withTools()), "chat_template.jinja", "not supported")
	_, calls := f.Calls(Message{Role: "assistant", Content: "CALL add"}, 1, withTools())
	wantError(t, calls[0].Err, "not supported")
}

func TestEndOfMessageStopsAReply(t *testing.T) {
	f := mustLoad(t, modelFolder(t, map[string]string{
		"tokenizer_config.json": `{"eos_token": "<|im_end|>", "extra_special_tokens": ["<|eom_id|>"]}`,
	}))
	if got := f.Reply(f.Tokenizer().Encode("a<|eom_id|>")).Content; got != "a" {
		t.Errorf("got %q", got)
	}
}

func TestEmptyListOfCallsIsNoCall(t *testing.T) {
	reply := decode[Message](t, `{"role": "assistant", "content": "b", "tool_calls": []}`)
	wantSequences(t, withFixtureTemplate(t, "headers"), append(greeting(), reply), Options{},
		"<|endoftext|>[user\n\nHi][assistant\n\n«b]»")
}
