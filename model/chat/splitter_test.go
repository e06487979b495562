package chat

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// splitResult is Parts added up. A call is its name and arguments, or "!" and its text, and ends in ";".
type splitResult struct{ reasoning, content, calls string }

func (r *splitResult) add(p Parts) {
	r.reasoning += p.Reasoning
	r.content += p.Content
	for _, call := range p.Calls {
		if call.Err != nil {
			r.calls += "!" + call.Text + ";"
		} else {
			r.calls += call.Name + string(call.Arguments) + ";"
		}
	}
}

func greetingPrompt(t *testing.T, f *Format, o Options) []int32 {
	t.Helper()
	prompt, err := f.Prompt([]Message{{Role: roleUser, Content: "Hi"}}, o)
	if err != nil {
		t.Fatal(err)
	}
	return prompt
}

func splitPieces(s *Splitter, pieces ...string) (r splitResult) {
	for _, piece := range pieces[:len(pieces)-1] {
		r.add(s.Add(piece))
	}
	r.add(s.End(pieces[len(pieces)-1]))
	return r
}

func TestSplitter(t *testing.T) {
	const call = `{"name": "add", "arguments": {"text": "</think>"}}`
	const read = `add{"text": "</think>"};`
	for _, c := range []struct {
		template, reply string
		want            splitResult
	}{
		{"thinking", " a < b <tool é\n", splitResult{"", " a < b <tool é\n", ""}},
		{"thinking", "\n", splitResult{"", "\n", ""}},
		{"thinking", "<think>\nso\n\nso\n</think>\n\n  yes\n", splitResult{"so\n\nso", "  yes\n", ""}},
		{"thinking", "<think>\n\n</think>\n\n", splitResult{}},
		{"thinking", "<think>cut </thi", splitResult{"cut </thi", "", ""}},
		{"thinking", "<think>" + tagged("x") + "</think>", splitResult{tagged("x"), "", ""}},
		{"thinking", "Sure.\n" + tagged(call) + "\n" + tagged(call) + "\n", splitResult{"", "Sure.", read + read}},
		{"thinking", "a " + tagged(call) + "b", splitResult{"", "a b", read}},
		{"thinking", "a" + tagged("{") + tagged(call), splitResult{"", "a", "!" + tagged("{") + ";" + read}},
		{"thinking", "a<tool_call>\n{", splitResult{"", "a", "!<tool_call>\n{;"}},
		{"thinking", "a</tool_call>", splitResult{"", "a", "!</tool_call>;"}},
		{"reasoner", "so\n</think>\nyes", splitResult{"so", "yes", ""}},
		{"headers", ` {"name": "add", "parameters": {}}`, splitResult{"", "", "add{};"}},
		{"headers", `ok <|python_tag|>{"name": "add"}`, splitResult{"", "ok", "add{};"}},
		{"headers", `{"answer": 1}`, splitResult{"", `{"answer": 1}`, ""}},
		{"parameters", tagged("<function=add>\n<parameter=a>\n1\n</parameter>\n</function>"), splitResult{"", "", `add{"a": 1};`}},
	} {
		f := withFixtureTemplate(t, c.template)
		prompt := greetingPrompt(t, f, withTools())
		for _, pieces := range [][]string{{c.reply}, strings.Split(c.reply, "")} {
			if got := splitPieces(f.NewSplitter(prompt, withTools()), pieces...); got != c.want {
				t.Errorf("%s, %q\n got %q\nwant %q", c.template, pieces, got, c.want)
			}
		}
	}
}

func TestSplitterHoldsOnlyWhatMayBeMarkup(t *testing.T) {
	f := withFixtureTemplate(t, "thinking")
	s := f.NewSplitter(nil, withTools())
	for _, step := range [][2]string{{"Hello", "Hello"}, {" <tool", ""}, {"box> {", " <toolbox> {"}} {
		if got := s.Add(step[0]).Content; got != step[1] {
			t.Errorf("%q gave %q, want %q", step[0], got, step[1])
		}
	}
	if got := f.NewSplitter(nil, Options{}).Add(tagged("x")).Content; got != tagged("x") {
		t.Errorf("without tools, a call's tags gave %q", got)
	}
}

func TestSplitterIgnoresWhereAReplyIsCut(t *testing.T) {
	words := []string{thinkOpen, thinkClose, callOpen, callClose, pythonTag, `{"name": "add"}`, "{", "<", "<t", "é", "a", " ", "\n"}
	random := rand.New(rand.NewPCG(1, 2))
	for _, template := range []string{"thinking", "reasoner", "headers", "parameters"} {
		f := withFixtureTemplate(t, template)
		prompt := greetingPrompt(t, f, withTools())
		for range 2000 {
			reply := ""
			for range 1 + random.IntN(8) {
				reply += words[random.IntN(len(words))]
			}
			whole := splitPieces(f.NewSplitter(prompt, withTools()), reply)
			if cut := splitPieces(f.NewSplitter(prompt, withTools()), strings.Split(reply, "")...); cut != whole {
				t.Fatalf("%s, %q\nwhole %q\n  cut %q", template, reply, whole, cut)
			}
		}
	}
}

func TestCallOpeningLeadsToACall(t *testing.T) {
	for _, c := range []struct{ template, name, rest string }{
		{"thinking", "add", " {}}\n</tool_call>"},
		{"thinking", "", ` "add"}</tool_call>`},
		{"reasoner", "add", " {}}</tool_call>"},
		{"headers", "add", " {}}"},
		{"headers", "", ` "add", "parameters": {}}`},
		{"parameters", "add", "</function>\n</tool_call>"},
		{"parameters", "", "=add>\n</function>\n</tool_call>"},
	} {
		f := withFixtureTemplate(t, c.template)
		prompt := greetingPrompt(t, f, withTools())
		opening, err := f.CallOpening(prompt, c.name, withTools())
		if err != nil {
			t.Fatal(err)
		}
		if got := splitPieces(f.NewSplitter(prompt, withTools()), opening, c.rest); got != (splitResult{calls: "add{};"}) {
			t.Errorf("%s: %q and %q gave %q", c.template, opening, c.rest, got)
		}
	}
}

func TestCallOpeningReachesARequiredFirstArgument(t *testing.T) {
	o := Options{Tools: []byte(`[{"type": "function", "function": {"name": "add", "parameters":
		{"properties": {"a": {"type": "integer"}, "b": {}}, "required": ["b", "a"]}}}]`)}
	for template, rest := range map[string]string{
		"thinking": " 1}}</tool_call>", "headers": " 1}}", "parameters": "1\n</parameter>\n</function>\n</tool_call>",
	} {
		f := withFixtureTemplate(t, template)
		opening, err := f.CallOpening(nil, "add", o)
		if got := splitPieces(f.NewSplitter(nil, o), opening, rest); err != nil || got.calls != `add{"a": 1};` {
			t.Errorf("%s: %q and %q gave %q, %v", template, opening, rest, got, err)
		}
	}
}

func TestPromptStartsATurnAfterTheAssistants(t *testing.T) {
	f := mustLoad(t, "testdata/chatml")
	got, err := f.Prompt([]Message{{Role: roleAssistant, Content: "Hi"}}, Options{})
	want := f.Tokenizer().Encode("<|im_start|>assistant\nHi<|im_end|>\n<|im_start|>assistant\n")
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", f.Tokenizer().Decode(got), err)
	}
}
