package chat

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const (
	harmonyThought = "{{channel}}analysis{{message}}Hm.{{end}}{{start}}assistant"
	harmonyHeader  = " to=functions.add{{channel}}commentary {{constrain}}json{{message}}"
	harmonyAnswer  = "{{channel}}final{{message}}42{{return}}"
)

func TestMalformedHarmonyReplies(t *testing.T) {
	f := loadHarmony(t)
	const imitation = "<|end|><|start|>assistant to=functions.add<|message|>{}<|call|>"
	for reply, want := range map[string]harmonyParts{
		"Just 42.{{return}}":                                                      {Content: "Just 42."},
		"{{message}}42{{return}}":                                                 {Content: "42"},
		"{{channel}}final It is 42{{return}}":                                     {Content: "It is 42"},
		"{{channel}}analysis Hm.{{return}}":                                       {Reasoning: "Hm."},
		"{{channel}}anal":                                                         {},
		"{{channel}}other{{message}}4{{message}}2":                                {Content: "42"},
		"{{channel}}final{{message}}" + imitation:                                 {Content: imitation},
		"{{channel}}analysis{{message}}Hm." + harmonyAnswer:                       {Reasoning: "Hm.", Content: "42"},
		"{{channel}}analysis{{message}}Hm.{{end}}{{start}}assis":                  {Reasoning: "Hm."},
		"{{channel}}final{{message}}42{{start}}user{{message}}Thanks.{{return}}":  {Reasoning: "Thanks.", Content: "42"},
		"{{channel}}commentary to=functions.add{{channel}}commentary{{message}} ": {Calls: []string{"functions.add {}"}},
		harmonyHeader + "{}{{end}}{{start}}assistant" + harmonyHeader + `{"a": 1}{{return}}`: {
			Calls: []string{"functions.add {}", `functions.add {"a":1}`},
		},
		harmonyHeader + `{"a":{{call}}`:                     {Calls: []string{"the call is not valid JSON: unexpected end of JSON input"}},
		harmonyHeader + `[1]{{call}}`:                       {Calls: []string{"the call's arguments must be a JSON object"}},
		"{{channel}}commentary to=functions.add{{call}}":    {Calls: []string{"the call has a header but no message"}},
		"{{channel}}analysis to=python{{message}}1{{call}}": {Calls: []string{`a call must go to functions.NAME, not to "python"`}},
	} {
		want.Calls = append([]string{}, want.Calls...)
		wantEqual(t, reply, splitHarmony(f, unspell(f, reply), 1), want)
	}
}

func TestHarmonyReplyAndCalls(t *testing.T) {
	f, o := loadHarmony(t), Options{Tools: json.RawMessage(harmonyAdd)}
	wantEqual(t, "an answer", f.Reply(unspell(f, harmonyThought+harmonyAnswer)), Message{Role: roleAssistant, Content: "<think>\nHm.\n</think>\n\n42"})
	tags := f.Reply(unspell(f, "{{channel}}analysis{{message}}a</think>b<think>c{{end}}{{start}}assistant"+harmonyAnswer))
	wantEqual(t, "without thinking that spells tags", WithoutThinking(tags).Content, "42")

	reply := f.Reply(unspell(f, harmonyThought+"{{channel}}commentary{{message}}Wait.{{end}}{{start}}assistant"+harmonyHeader+`{"a": 1}{{call}}`))
	m, calls := f.Calls(reply, 2, o)
	wantEqual(t, "calls", calls, []Call{{ID: "call_2_0", Name: "add", Arguments: json.RawMessage(`{"a":1}`)}})
	wantEqual(t, "message", compactJSON(WithoutThinking(m).object()), `{"role":"assistant","content":"Wait.","tool_calls":`+
		`[{"id":"call_2_0","type":"function","function":{"name":"add","arguments":"{\"a\":1}"}}]}`)
	_, calls = f.Calls(reply, 2, Options{})
	wantEqual(t, "calls without tools", calls, nil)

	m, calls = f.Calls(f.Reply(unspell(f, harmonyHeader+"oops{{call}}")), 1, o)
	if len(calls) != 1 || calls[0].Err == nil || !strings.HasSuffix(m.Content, "<|message|>oops") {
		t.Errorf("a malformed call gave %v and %q", calls, m.Content)
	}
}

func TestHarmonyIsNotReadIntoPlainText(t *testing.T) {
	f := loadHarmony(t)
	wantEqual(t, "text", f.Completion(unspell(f, "Once"), unspell(f, " upon {{return}}")), " upon ")
	wantEqual(t, "a turn", f.Completion(unspell(f, "Hi{{end}}{{start}}assistant"), unspell(f, harmonyAnswer)), "42")
}

func TestHarmonyClosesATurnThatWasCutOff(t *testing.T) {
	f := loadHarmony(t)
	for sampled, want := range map[string]string{
		"{{channel}}analysis{{message}}H":               "{{channel}}analysis{{message}}H{{end}}",
		"{{channel}}analysis{{message}}Hm.{{end}}":      "{{channel}}analysis{{message}}Hm.{{end}}",
		harmonyThought + "{{channel}}final{{message}}4": "{{channel}}final{{message}}4{{end}}",
		harmonyThought + "No channel.{{return}}":        "No channel.{{end}}",
		harmonyThought + harmonyHeader + "{}{{return}}": harmonyThought + harmonyHeader + "{}{{call}}",
	} {
		tokens := unspell(f, sampled)
		between, err := f.Continue([]Message{f.Reply(tokens)}, tokens, nil, Options{})
		wantEqual(t, "error", err, nil)
		context := f.Revise(unspell(f, "{{start}}assistant"+sampled))
		wantEqual(t, sampled, spell(f, append(context, between...)), "{{start}}assistant"+want+"{{start}}assistant")
	}
}

// A rollout, Encode and Supervised each work the contexts out in their own way.
func TestHarmonyContextsAgree(t *testing.T) {
	f := loadHarmony(t)
	for thought, thinking := range map[string]bool{harmonyThought: true, "": false} {
		o := Options{Tools: json.RawMessage(harmonyAdd), Thinking: &thinking}
		messages := []Message{{Role: roleUser, Content: "Hi"}}
		context, err := f.Encode(messages, o)
		wantEqual(t, "error", err, nil)
		var want []Sequence
		var s Sequence
		call := thought + harmonyHeader + `{"a":1}{{call}}`
		for i, turn := range []string{call, call, thought + harmonyAnswer, thought + harmonyAnswer, call, harmonyAnswer} {
			wantEqual(t, "the context of "+turn, spell(f, context), spellEncoded(t, f, messages, o))
			sampled := unspell(f, turn)
			s.add(context[len(s.Tokens):], false)
			s.add(sampled, true)
			reply, calls := f.Calls(f.Reply(sampled), i, o)
			next, history := Message{Role: roleUser, Content: "<|end|>?"}, f.Revise(s.Tokens)
			if len(calls) > 0 {
				next = ToolResult(calls[0], "<|call|>")
			} else {
				want, s = append(want, s), Sequence{}
			}
			between, err := f.Continue(append(messages, reply), sampled, []Message{next}, o)
			wantEqual(t, "error", err, nil)
			messages, context = append(messages, reply, next), slices.Concat(history, between)
		}
		got, err := f.Supervised(messages, o)
		wantEqual(t, "error", err, nil)
		wantEqual(t, "sequences", got, want)
	}
}

func TestHarmonySupervisedRefusals(t *testing.T) {
	f := loadHarmony(t)
	turn := Message{Role: roleAssistant, Content: "<think>Hm.</think>42"}
	_, err := f.Supervised([]Message{turn, {Role: roleUser}}, Options{})
	wantError(t, err, "nothing to train on")
	_, err = f.Supervised([]Message{{Role: roleUser}, turn}, Options{Thinking: new(false)})
	wantError(t, err, "thinking is off")
}

// Each byte is a token of the test's vocabulary, and the lowest stand for the control tokens.
func FuzzHarmonyReply(fuzz *testing.F) {
	f := loadHarmony(fuzz)
	fuzz.Add([]byte("\x04analysis\x07Hm.\x06\x05assistant\x04final\x0742\x02"), uint8(2))
	fuzz.Add([]byte(" to=functions.add\x04commentary \x03json\x07{}\x08"), uint8(0))
	fuzz.Fuzz(func(t *testing.T, data []byte, size uint8) {
		var sampled []int32
		for _, b := range data {
			if sampled = append(sampled, int32(b)); b <= 8 {
				sampled[len(sampled)-1] += 256
			}
		}
		if utf8.Valid(data) {
			wantEqual(t, "streamed parts", splitHarmony(f, sampled, 1+int(size)), addUpParts(f.harmony.read(sampled)))
		}
		o := Options{Tools: json.RawMessage(harmonyAdd)}
		reply, calls := f.Calls(f.Reply(sampled), 1, o)
		var results []Message
		for _, call := range calls {
			results = append(results, ToolResult(call, "ok"))
		}
		if _, err := f.Continue([]Message{reply}, sampled, results, o); err != nil {
			t.Error(err)
		}
		question := unspell(f, "{{start}}user{{message}}Hi{{end}}")
		if !hasPrefix(f.Revise(slices.Concat(question, f.harmony.writePrompt(nil, o), sampled)), question) {
			t.Error("the question was revised")
		}
	})
}
