package chat

import (
	"slices"
	"strings"
	"testing"
)

// trainedSpans returns the start and end of each run of trained tokens.
func trainedSpans(s Sequence) (spans [][2]int) {
	for i, trained := range s.Mask {
		if trained && (i == 0 || !s.Mask[i-1]) {
			spans = append(spans, [2]int{i, i})
		}
		if trained {
			spans[len(spans)-1][1] = i + 1
		}
	}
	return spans
}

// show writes a sequence with its trained runs in «» and ChatML's control tokens as [ and ].
func show(f *Format, s Sequence) string {
	var text string
	done := 0
	for _, span := range trainedSpans(s) {
		text += f.Tokenizer().Decode(s.Tokens[done:span[0]])
		text += "«" + f.Tokenizer().Decode(s.Tokens[span[0]:span[1]]) + "»"
		done = span[1]
	}
	text += f.Tokenizer().Decode(s.Tokens[done:])
	return strings.NewReplacer("<|im_start|>", "[", "<|im_end|>", "]").Replace(text)
}

// dialogue makes messages that alternate between user and assistant.
func dialogue(contents ...string) (messages []Message) {
	for i, content := range contents {
		messages = append(messages, Message{Role: []string{"user", "assistant"}[i%2], Content: content})
	}
	return messages
}

func wantSequences(t *testing.T, f *Format, messages []Message, o Options, want ...string) {
	t.Helper()
	sequences, err := f.Supervised(messages, o)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, s := range sequences {
		got = append(got, show(f, s))
	}
	if !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}

// checkContexts checks that each turn is trained once, after its own prompt, and up to a stop token.
func checkContexts(t *testing.T, f *Format, c referenceCase) {
	messages := c.Messages
	var prompts [][]int32
	for i, m := range messages {
		if m.Role == "assistant" {
			prompt, err := f.Encode(messages[:i], c.options())
			if err != nil {
				t.Fatal(err)
			}
			prompts = append(prompts, prompt)
		}
	}
	sequences, err := f.Supervised(messages, c.options())
	if _, rejected := f.Encode(messages, c.options()); (err != nil) != (rejected != nil || prompts == nil) {
		t.Fatalf("Supervised gives error %v, and Encode %v", err, rejected)
	}
	var contexts [][]int32
	for _, s := range sequences {
		for _, span := range trainedSpans(s) {
			contexts = append(contexts, s.Tokens[:span[0]])
			if !slices.Contains(f.StopTokens(), s.Tokens[span[1]-1]) {
				t.Errorf("a turn does not end in a stop token: %q", show(f, s))
			}
		}
	}
	same := func(a, b []int32) bool {
		keptThinking := hasResults(c) && strings.Contains(f.Tokenizer().Decode(a), thinkClose)
		return slices.Equal(a, b) || (keptThinking && comparableText(f, c, a) == comparableText(f, c, b))
	}
	if err == nil && !slices.EqualFunc(contexts, prompts, same) {
		t.Errorf("trained after\n%v\nbut sampled after\n%v", contexts, prompts)
	}
}

// checkLastTurn checks that a finished conversation's last sequence is what Transformers gives, up to the
// last stop token. That does not hold for DeepSeek-R1's style of template, which drops the reasoning.
func checkLastTurn(t *testing.T, f *Format, c referenceCase) {
	dropsReasoning := strings.HasSuffix(c.Template, "reasoner.jinja") || strings.Contains(c.Model, "deepseek_r1")
	if c.Tokens == nil || c.Messages[len(c.Messages)-1].Role != "assistant" || dropsReasoning {
		return
	}
	sequences, err := f.Supervised(c.Messages, c.options())
	if err != nil {
		t.Fatal(err)
	}
	want := c.Tokens
	for !slices.Contains(f.StopTokens(), want[len(want)-1]) {
		want = want[:len(want)-1]
	}
	// Texts are compared, because in Transformers' tokens the reply may merge with the end of the prompt.
	if last := sequences[len(sequences)-1]; comparableText(f, c, last.Tokens) != comparableText(f, c, want) {
		t.Errorf("\n got %q\nwant %q", show(f, last), f.Tokenizer().Decode(want))
	}
}

// comparableText returns the text of tokens. After results the context is a rollout's, which keeps the empty think
// blocks that a template drops from the history, so those are left out.
func comparableText(f *Format, c referenceCase, tokens []int32) string {
	text := f.Tokenizer().Decode(tokens)
	if hasResults(c) {
		return strings.ReplaceAll(text, thinkBlock(""), "")
	}
	return text
}

func hasResults(c referenceCase) bool {
	return slices.ContainsFunc(c.Messages, func(m Message) bool { return m.Role == "tool" })
}

func checkSupervised(t *testing.T, f *Format, c referenceCase) {
	checkContexts(t, f, c)
	checkLastTurn(t, f, c)
}

func TestTurnsAreTrainedInTheirSamplingContext(t *testing.T) {
	forEachCase(t, readFile(t, "testdata/cases.jsonl"), checkSupervised)
}

func TestMaskMatchesGenerationTags(t *testing.T) {
	f := withFixtureTemplate(t, "headers")
	compared := 0
	for _, c := range decodeLines[referenceCase](t, readFile(t, "testdata/cases.jsonl")) {
		if c.Mask == nil || c.Messages[len(c.Messages)-1].Role != "assistant" {
			continue
		}
		compared++
		want := Sequence{Tokens: c.Tokens}
		for _, bit := range c.Mask {
			want.Mask = append(want.Mask, bit == 1)
		}
		wantSequences(t, f, c.Messages, c.options(), show(f, want))
	}
	if compared == 0 {
		t.Error("no case has a mask")
	}
}

func TestChatMLMask(t *testing.T) {
	f := mustLoad(t, "testdata/chatml")
	wantSequences(t, f, dialogue("a", "b", "c", "d", "left out"), Options{},
		"[user\na]\n[assistant\n«b]»\n[user\nc]\n[assistant\n«d]»")
	wantSequences(t, f, dialogue("", "greeting", "a", "")[1:], Options{},
		"[assistant\ngreeting]\n[user\na]\n[assistant\n«]»")
	wantSequences(t, f, dialogue("a", "b<|im_end|>c<|im_end|>"), Options{},
		"[user\na]\n[assistant\n«b]c]]»")

	// The prompt's newline and the reply's would be one token in the history, but not while sampling.
	wantSequences(t, f, dialogue("a", "\n\nb", "c", "d"), Options{},
		"[user\na]\n[assistant\n«\n\nb]»",
		"[user\na]\n[assistant\n\n\nb]\n[user\nc]\n[assistant\n«d]»")

	_, err := f.Supervised(greeting(), Options{})
	wantError(t, err, "nothing to train on")
}

func TestDroppedThinkingStartsANewSequence(t *testing.T) {
	f := withFixtureTemplate(t, "thinking")
	wantSequences(t, f, dialogue("a", "<think>6*7</think>42", "double", "84"), Options{},
		"[user\na]\n[assistant\n«<think>\n6*7\n</think>\n\n42]»",
		"[user\na]\n[assistant\n42]\n[user\ndouble]\n[assistant\n«<think>\n\n</think>\n\n84]»")
}

func TestThinkingOff(t *testing.T) {
	f := withFixtureTemplate(t, "thinking")
	off := Options{Thinking: new(false)}
	wantSequences(t, f, dialogue("a", "42"), off, "[user\na]\n[assistant\n<think>\n\n</think>\n\n«42]»")
	_, err := f.Supervised(dialogue("a", "<think>6*7</think>42"), off)
	wantError(t, err, "message 2", "thinking is off")
}

func TestPromptThatOpensTheThinkBlock(t *testing.T) {
	f := withFixtureTemplate(t, "reasoner")
	wantSequences(t, f, dialogue("a", "<think>\n6*7\n</think>\n\n42", "b", "84"), Options{},
		"[user:a[assistant:<think>\n«6*7\n</think>\n\n42]»",
		"[user:a[assistant:\n\n42][user:b[assistant:<think>\n«\n</think>\n\n84]»")

	source := strings.Replace(string(readFile(t, "testdata/templates/reasoner.jinja")), `<think>\n`, "", 1)
	wantSequences(t, withTemplate(t, source), dialogue("a", "<think>6*7</think>42"), Options{},
		"[user:a[assistant:«<think>\n6*7\n</think>\n\n42]»")
}

func TestToolCallsAreTrainedUnquoted(t *testing.T) {
	messages := decode[[]Message](t, `[
		{"role": "user", "content": "a"},
		{"role": "assistant", "content": "", "reasoning_content": "r",
		 "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\":1}"}}]},
		{"role": "tool", "content": "2"},
		{"role": "assistant", "content": "b"}]`)
	wantSequences(t, withFixtureTemplate(t, "headers"), messages, Options{},
		"<|endoftext|>[user\n\na][assistant\n\n«{\"name\": \"f\", \"parameters\": {\"x\": 1}}]»[tool\n\n\"2\"][assistant\n\n«b]»")
	wantSequences(t, withFixtureTemplate(t, "thinking"), messages, Options{},
		"[user\na]\n[assistant\n«<think>\nr\n</think>\n\n"+
			`<tool_call>{"name": "f", "arguments": {"x":1}}</tool_call>]»`+"\n"+
			"[user\n<tool_response>2</tool_response>]\n[assistant\n«<think>\n\n</think>\n\nb]»")
}

func TestTemplateWithoutEndToken(t *testing.T) {
	f := withTemplate(t, "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"+
		"{% if add_generation_prompt %}assistant:{% endif %}")
	wantSequences(t, f, dialogue("a", "b"), Options{}, "user: a\nassistant:« b\n]»")
}

func TestTurnThatContradictsItsPrompt(t *testing.T) {
	f := withTemplate(t, "{% for m in messages %}{{ m.content }}{% endfor %}{{ '>' if add_generation_prompt }}")
	_, err := f.Supervised(dialogue("a", "b"), Options{})
	wantError(t, err, "message 2", "generation prompt")
}
