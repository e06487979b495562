package openai

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"lockstep/model/chat"
)

const analysis = "<|channel|>analysis<|message|>Hm, 六.<|end|><|start|>assistant"

// askHarmony has a model say texts, of which every second is ordinary text whatever it spells. The stream gets
// each token by itself. It also returns the prompt.
func askHarmony(t *testing.T, params object, texts ...string) (choice gotChoice, prompt string) {
	format, err := chat.Load("../../model/chat/testdata/harmony")
	check(t, err)
	synctest.Test(t, func(t *testing.T) {
		model := &script{after: func(context.Context, int) error { synctest.Wait(); return nil }}
		for i, text := range texts {
			if i%2 == 0 {
				model.tokens = slices.Concat(model.tokens, format.Tokenizer().Encode(text))
				continue
			}
			for _, b := range []byte(text) { // whose token it is, in this vocabulary
				model.tokens = append(model.tokens, int32(b))
			}
		}
		h := newHandler(t, Options{Format: format, Context: 2048, Vocab: 1024}, map[string]Sampler{"m": model})
		choice, prompt = ask(t, h, chatPath, params).Choices[0], format.Tokenizer().Decode(model.last.Load().Prompt)
	})
	return choice, prompt
}

func harmonyCall(name, arguments string) []gotCall {
	var call gotCall
	call.Function.Name, call.Function.Arguments = name, arguments
	return []gotCall{call}
}

func TestHarmonyChannels(t *testing.T) {
	// The stop string holds back a part of each <|end|>.
	choice, prompt := askHarmony(t, object{"reasoning_effort": "xhigh", "stop": "d|>!"},
		analysis+"<|channel|>commentary<|message|>", "Cut \xf0\x9f", "<|end|><|start|>assistant<|channel|>final<|message|>",
		"Write <|end|>.", "<|return|>")
	same(t, "message", choice.Message, gotMessage{Role: "assistant", Reasoning: "Hm, 六.", Content: "Cut \ufffd\n\nWrite <|end|>."})
	same(t, "finish", choice.Finish, finishStop)
	same(t, "effort", strings.Contains(prompt, "\nReasoning: high\n"), true)
}

func TestHarmonyCalls(t *testing.T) {
	const header = "<|channel|>commentary to=functions.add <|constrain|>json<|message|>"
	choice, _ := askHarmony(t, offering(nil), analysis+header+`{"a":1}<|call|>`)
	same(t, "message", choice.Message, gotMessage{Role: "assistant", Reasoning: "Hm, 六.", Calls: harmonyCall("add", `{"a":1}`)})
	same(t, "finish", choice.Finish, finishCalls)

	for text, params := range map[string]object{header + "{": offering(nil), header + "{}": nil} {
		choice, _ = askHarmony(t, params, text+"<|call|>")
		same(t, "a call that is malformed, or has no tools", choice.Message,
			gotMessage{Role: "assistant", Rejected: []struct{ Text string }{{text}}})
	}

	choice, prompt := askHarmony(t, offering(object{"tool_choice": tool("add")}), `{"a":2}<|call|>`)
	same(t, "a named call", choice.Message.Calls, harmonyCall("add", `{"a":2}`))
	same(t, "its prompt", strings.HasSuffix(prompt, "<|start|>assistant"+header), true)
	choice, _ = askHarmony(t, offering(object{"tool_choice": "required"}), ".now<|message|>{}<|call|>")
	same(t, "a required call", choice.Message.Calls, harmonyCall("now", "{}"))
}

func TestHarmonyReadsItsAnalysisAgainAfterAResult(t *testing.T) {
	call := object{"id": "c", "type": "function", "function": object{"name": "add", "arguments": "{}"}}
	_, prompt := askHarmony(t, offering(object{"messages": []object{
		{"role": "user", "content": "Hi"},
		{"role": "assistant", "reasoning_content": "Hm, 六.", "tool_calls": []object{call}},
		{"role": "tool", "tool_call_id": "c", "content": "3"},
	}}), "<|return|>")
	_, turns, _ := strings.Cut(prompt, "Hi<|end|><|start|>assistant")
	same(t, "prompt", turns, analysis+" to=functions.add<|channel|>commentary <|constrain|>json<|message|>{}<|call|>"+
		"<|start|>functions.add to=assistant<|channel|>commentary<|message|>3<|end|><|start|>assistant")
}
