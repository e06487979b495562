package openai

import (
	"strings"
	"testing"
)

func tool(name string) object {
	return object{"type": "function", "function": object{"name": name}}
}

func offering(more object) object {
	return with(object{"tools": []object{tool("add"), tool("now")}}, more)
}

const (
	addCall = "<tool_call>\n{\"name\": \"add\", \"arguments\": {\"b\": 1.0, \"a\": 2}}\n</tool_call>"
	nowCall = `<tool_call>{"name": "now"}</tool_call>`
)

// summary puts a choice in one line.
func summary(c gotChoice) string {
	fields := []string{c.Finish, c.Message.Reasoning, c.Message.Content}
	for _, call := range c.Message.Calls {
		fields = append(fields, call.Function.Name+call.Function.Arguments)
	}
	for _, call := range c.Message.Rejected {
		fields = append(fields, "!"+call.Text)
	}
	return strings.Join(fields, "|")
}

func TestChatReplies(t *testing.T) {
	const add = `add{"b": 1.0, "a": 2}`
	for name, c := range map[string]struct {
		says   string
		params object
		want   string
	}{
		"text":             {"Héllo 🙂\n\ndata: x", nil, "stop||Héllo 🙂\n\ndata: x"},
		"nothing":          {"", nil, "stop||"},
		"stop string":      {"one two END three", object{"stop": []string{"", "three", "o EN"}}, "stop||one tw"},
		"half a stop":      {"one EN", object{"stop": "END"}, "stop||one EN"},
		"the newer limit":  {"a\nb\nc", object{"max_tokens": 1, "max_completion_tokens": 3}, "length||a\nb"},
		"half a character": {"a🙂", object{"max_tokens": 2}, "length||a\ufffd"},
		"thinking":         {"<think>\nhm\n</think>\n\nYes", nil, "stop|hm|Yes"},
		"calls":            {"<think>hm</think>Sure.\n" + addCall + "\n" + nowCall, offering(nil), "tool_calls|hm|Sure.|" + add + "|now{}"},
		"one call":         {addCall + nowCall, offering(object{"parallel_tool_calls": false}), "tool_calls|||" + add + "|!" + nowCall},
		"no calls":         {"So " + nowCall, offering(object{"tool_choice": "none"}), "stop||So|!" + nowCall},
		"malformed call":   {"<tool_call>now</tool_call>", offering(nil), "stop|||!<tool_call>now</tool_call>"},
		"cut call":         {addCall, offering(object{"max_tokens": 2}), "length|||!<tool_call>\n"},
		"required":         {` "now"}</tool_call>`, offering(object{"tool_choice": "required"}), "tool_calls|||now{}"},
		"named":            {" {}}</tool_call>" + addCall, offering(object{"tool_choice": tool("now")}), "tool_calls|||now{}|!" + addCall},
	} {
		t.Run(name, func(t *testing.T) {
			h, _ := scripted(t, "thinking", c.says)
			reply := ask(t, h, chatPath, with(c.params, object{"n": 2}))
			same(t, "choices", len(reply.Choices), 2)
			for i, choice := range reply.Choices {
				same(t, "index", choice.Index, i)
				same(t, "role", choice.Message.Role, "assistant")
				same(t, "choice", summary(choice), c.want)
			}
		})
	}
}

func TestChatPrompts(t *testing.T) {
	const (
		hi       = "<|im_start|>user\nHi<|im_end|>\n"
		turn     = "<|im_start|>assistant\n"
		noThink  = "<think>\n\n</think>\n\n"
		function = "<|im_start|>system\nFunctions:\n" + `{"function": {"name": "now"}, "type": "function"}<|im_end|>` + "\n"
	)
	now := []object{tool("now")}
	history := decode[[]any](t, `[
		{"role": "developer", "content": [{"type": "text", "text": "Be "}, {"type": "text", "text": "brief."}]},
		{"role": "user", "content": "Hi"},
		{"role": "assistant", "content": null, "refusal": null, "reasoning_content": "hm", "tool_calls":
			[{"id": "1", "index": 0, "type": "function", "function": {"name": "now", "arguments": "{}"}}]},
		{"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "noon"}]}]`)
	for name, c := range map[string]struct {
		params object
		want   string
	}{
		"tools":          {object{"tools": now}, function + hi + turn},
		"hidden tools":   {object{"tools": now, "tool_choice": "none"}, hi + turn},
		"the only tool":  {object{"tools": now, "tool_choice": "required"}, function + hi + turn + noThink + "<tool_call>\n" + `{"name": "now", "arguments":`},
		"no effort":      {object{"reasoning_effort": "none"}, hi + turn + noThink},
		"vLLM's switch":  {object{"chat_template_kwargs": object{"enable_thinking": false}}, hi + turn + noThink},
		"assistant last": {object{"messages": []object{{"role": "assistant", "content": "Hi"}}}, turn + "Hi<|im_end|>\n" + turn},
		"history": {object{"messages": history}, "<|im_start|>system\nBe brief.<|im_end|>\n" + hi + turn +
			"<think>\nhm\n</think>\n\n" + `<tool_call>{"name": "now", "arguments": {}}</tool_call><|im_end|>` +
			"\n<|im_start|>user\n<tool_response>noon</tool_response><|im_end|>\n" + turn},
	} {
		h, model := scripted(t, "thinking", "")
		reply := askWhole(t, h, chatPath, c.params)
		prompt := model.last.Load().Prompt
		same(t, name, h.options.Format.Tokenizer().Decode(prompt), c.want)
		same(t, "prompt_tokens", reply.Usage.Prompt, len(prompt))
	}
}

func TestAPromptMayOpenTheThinking(t *testing.T) {
	h, _ := scripted(t, "reasoner", "hm\n</think>\nYes")
	same(t, "choice", summary(ask(t, h, chatPath, nil).Choices[0]), "stop|hm|Yes")
}

func TestContentIsNullOnlyBesideCalls(t *testing.T) {
	for says, want := range map[string]string{nowCall: `"content":null`, "": `"content":""`} {
		h, _ := scripted(t, "thinking", says)
		if body := send(h, newRequest(t, chatPath, offering(nil))).Body.String(); !strings.Contains(body, want) {
			t.Errorf("no %s in %s", want, body)
		}
	}
}

func TestChatLogprobsCoverTheTextAndNoStop(t *testing.T) {
	h, _ := scripted(t, "thinking", "<think>é</think>🙂\nEND")
	reply := ask(t, h, chatPath, object{"logprobs": true, "stop": "END"})
	var joined []byte
	for i, entry := range reply.Choices[0].Logprobs.Content {
		joined = append(joined, entry.Bytes...)
		same(t, "logprob", entry.Logprob, -float64(i+1))
		same(t, "top_logprobs", entry.Top, []gotLogprob{})
	}
	same(t, "bytes", string(joined), "<think>é</think>🙂\n")
	same(t, "completion_tokens", reply.Usage.Completion, len(h.options.Format.Tokenizer().Encode("<think>é</think>🙂\nEND")))
}

func TestLogprobsNeedNoTokenLimitInALongContext(t *testing.T) {
	h, model := scripted(t, "", "a")
	h.options.Context = 1 << 17
	askWhole(t, h, chatPath, object{"logprobs": true, "n": 32})
	same(t, "the token limit", model.last.Load().MaxTokens, 1<<16)
}
