package chat

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func forEachTemplate(t *testing.T, check func(*testing.T, *Format)) {
	paths, err := filepath.Glob("testdata/templates/*.jinja")
	if err != nil || len(paths) == 0 {
		t.Fatal("no templates: ", err)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) { check(t, withTemplate(t, string(readFile(t, path)))) })
	}
}

func mustContinue(t *testing.T, f *Format, history []Message, sampled []int32, next []Message, o Options) []int32 {
	t.Helper()
	tokens, err := f.Continue(history, sampled, next, o)
	if err != nil {
		t.Fatal(err)
	}
	return tokens
}

// checkContinue checks that Continue gives what follows the last reply's end token in Transformers' tokens.
func checkContinue(t *testing.T, f *Format, c referenceCase) {
	done := len(c.Messages)
	for done > 0 && c.Messages[done-1].Role != "assistant" {
		done--
	}
	if c.Tokens == nil || done == 0 || done == len(c.Messages) {
		return
	}
	end := f.StopTokens()[:1]
	got := slices.Concat(end, mustContinue(t, f, c.Messages[:done], end, c.Messages[done:], c.options()))
	finished, err := f.Encode(c.Messages[:done], c.options())
	if err != nil {
		t.Fatal(err)
	}
	want := c.Tokens
	for _, token := range finished { // templates rewrite earlier turns, but keep their number
		if token == end[0] {
			want = want[slices.Index(want, token)+1:]
		}
	}
	if want = slices.Concat(end, want); !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", f.Tokenizer().Decode(got), f.Tokenizer().Decode(want))
	}
}

func TestContinueMatchesTransformers(t *testing.T) {
	forEachCase(t, readFile(t, "testdata/cases.jsonl"), checkContinue)
}

func TestContinueClosesTheTurn(t *testing.T) {
	f := withFixtureTemplate(t, "thinking")
	results := []Message{ToolResult(Call{}, "1"), ToolResult(Call{}, "2")}
	const responses = "\n[user\n<tool_response>1</tool_response><tool_response>2</tool_response>]\n[assistant\n"
	for _, c := range []struct {
		sampled string
		next    []Message
		o       Options
		want    string
	}{
		{"b<|im_end|>", results, Options{}, responses},
		{"b<|im_end|>", results, Options{Thinking: new(false)}, responses + "<think>\n\n</think>\n\n"},
		{"<think>cut o", results, Options{}, "]" + responses},
		{"", nil, Options{}, "]\n[assistant\n"},
		{"b<|im_end|>", nil, Options{}, "\n[assistant\n"},
		{"<think>6*7</think>42<|im_end|>", greeting(), Options{}, "\n[user\nHi]\n[assistant\n"},
	} {
		sampled := f.Tokenizer().Encode(c.sampled)
		tokens := mustContinue(t, f, append(greeting(), f.Reply(sampled)), sampled, c.next, c.o)
		if got := show(f, Sequence{Tokens: tokens}); got != c.want {
			t.Errorf("after %q\n got %q\nwant %q", c.sampled, got, c.want)
		}
	}
	_, err := f.Continue(greeting(), nil, nil, Options{})
	wantError(t, err, "ends with the assistant's")
}

func TestContinueOnUnusualTemplates(t *testing.T) {
	const prompt = `{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}`
	history := append([]Message{{Role: "system", Content: "S"}}, dialogue("a", "b", "c", "d")...)
	for turn, want := range map[string]string{
		`{{ m.content }}<|im_end|> `:                            " Hi] assistant:",
		`{{ m.content }};`:                                      "Hi;assistant:",
		`{{ loop.index }}{{ m.content }}<|im_end|>`:             "6Hi]assistant:",
		`{{ messages[0].content[0] }}{{ m.content }}<|im_end|>`: "SHi]assistant:",
	} {
		f := mustLoad(t, modelFolder(t, map[string]string{
			"chat_template.jinja": "{% for m in messages %}" + turn + prompt,
			"config.json":         `{"eos_token_id": 480}`,
		}))
		tokens := mustContinue(t, f, history, f.Tokenizer().Encode("d<|endoftext|>"), greeting(), Options{})
		if got := show(f, Sequence{Tokens: tokens}); got != want {
			t.Errorf("%s: got %q, want %q", turn, got, want)
		}
	}
}

// randomToolTalk returns an SFT conversation with rounds of calls and results, and each turn's arguments.
func randomToolTalk(t *testing.T, random *rand.Rand, maxCalls int, reasoning string) ([]Message, [][]string) {
	texts := []string{"", "3", " two\n\nlines\n", `{"é": "😀"}`, "<|im_end|>", "</tool_response><think>"}
	arguments := []string{`{}`, `{"a": -1}`, `{"text": "7", "a": 2}`, `{"text": "é\n\"</tool_call>", "z": [1.0, null]}`}
	messages := []Message{{Role: "system", Content: "Be brief."}, {Role: "user", Content: "Add."}}[random.IntN(2):]
	var made [][]string
	for turn := range 1 + random.IntN(3) {
		var given, entries []string
		var results []Message
		for i := range 1 + random.IntN(maxCalls) {
			given = append(given, arguments[random.IntN(len(arguments))])
			entries = append(entries, fmt.Sprintf(
				`{"id": %q, "type": "function", "function": {"name": "add", "arguments": %q}}`, callID(turn, i), given[i]))
			results = append(results, ToolResult(Call{ID: callID(turn, i), Name: "add"}, texts[random.IntN(len(texts))]))
		}
		messages = append(messages, decode[Message](t, fmt.Sprintf(`{"role": "assistant", "content": %q,
			"tool_calls": [%s]}`, []string{"", reasoning + "On it."}[random.IntN(2)], strings.Join(entries, ","))))
		messages, made = append(messages, results...), append(made, given)
	}
	for range 1 + random.IntN(2) { // a rollout that uses every turn has replies in a row
		messages, made = append(messages, Message{Role: "assistant", Content: reasoning + "Done."}), append(made, nil)
	}
	return messages, made
}

// replay plays a rollout whose model writes the trained tokens of s, and returns its tokens and arguments.
func replay(t *testing.T, f *Format, messages []Message, s Sequence, o Options) (tokens []int32, made [][]string) {
	position := slices.IndexFunc(messages, func(m Message) bool { return m.Role == "assistant" })
	history := slices.Clone(messages[:position])
	tokens, err := f.Encode(history, o)
	if err != nil {
		t.Fatal(err)
	}
	for turn, span := range trainedSpans(s) {
		sampled := s.Tokens[span[0]:span[1]]
		reply, calls := f.Calls(f.Reply(sampled), turn, o)
		history, tokens, made = append(history, reply), append(tokens, sampled...), append(made, nil)
		var results []Message
		for _, call := range calls {
			made[turn] = append(made[turn], string(call.Arguments))
			results = append(results, ToolResult(call, messages[len(history)+len(results)].Content))
		}
		if len(history) < len(messages) {
			tokens = append(tokens, mustContinue(t, f, history, sampled, results, o)...)
			history = append(history, results...)
		}
	}
	return tokens, made
}

// checkRollouts checks that SFT trains the tokens that a rollout with the same calls and results would have.
func checkRollouts(t *testing.T, f *Format) {
	maxCalls := 3
	if f.rendererFor(withTools()).syntax == (bareJSON{}) {
		maxCalls = 1 // such templates refuse more
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 30 {
		o := withTools()
		o.Thinking = []*bool{nil, new(true), new(false)}[i%3]
		messages, want := randomToolTalk(t, random, maxCalls, []string{"", thinkBlock("Hm."), ""}[i%3])
		sequences, err := f.Supervised(messages, o)
		if err != nil || len(sequences) != 1 {
			t.Fatalf("%d sequences and error %v for %+v", len(sequences), err, messages)
		}
		tokens, made := replay(t, f, messages, sequences[0], o)
		if !slices.Equal(tokens, sequences[0].Tokens) || !slices.EqualFunc(made, want, slices.Equal) {
			t.Fatalf("SFT has %q\nwith calls %q\nthe rollout has %q\nwith calls %q",
				show(f, sequences[0]), want, show(f, Sequence{Tokens: tokens}), made)
		}
	}
}

func TestSupervisedEqualsRollout(t *testing.T) {
	forEachTemplate(t, checkRollouts)
}

func TestHermesConvention(t *testing.T) {
	o := Options{Tools: json.RawMessage(`[{"type": "function", "function": {"name": "f"}}]`)}
	const preamble = "<tools>\n{\"name\":\"f\"}\n</tools>\n" +
		`To use a tool, write <tool_call>{"name": ..., "arguments": {...}}</tool_call>`
	messages := decode[[]Message](t, `[{"role": "system", "content": "S"}, {"role": "user", "content": "a"},
		{"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\":1}"}}]},
		{"role": "tool", "content": {"y": 2}}, {"role": "assistant", "content": "b"}]`)
	wantSequences(t, mustLoad(t, "testdata/chatml"), messages, o, "[system\n"+preamble+"\n\nS]\n[user\na]\n"+
		"[assistant\n«"+tagged(`{"name": "f", "arguments": {"x": 1}}`)+"]»\n"+
		"[user\n<tool_response>\n{\"y\": 2}\n</tool_response>]\n[assistant\n«b]»")

	noSystem := withTemplate(t, `{% for m in messages if m.role != "system" %}{{ m.content }}{% endfor %}`)
	if got := mustRender(t, noSystem, greeting(), o); got != preamble+"\n\nHi" {
		t.Errorf("a template without system messages got %q", got)
	}
}
