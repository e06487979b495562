package chat

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var harmonyDate = time.Date(2025, 8, 5, 0, 0, 0, 0, time.UTC)

const harmonyAdd = `[{"name": "add"}]`

func loadHarmony(t testing.TB) *Format { return mustLoad(t, "testdata/harmony").At(harmonyDate) }

// spell writes control tokens as {{name}}, to tell them from text that imitates them.
func spell(f *Format, tokens []int32) string {
	var text strings.Builder
	for _, token := range tokens {
		if bytes := f.tokenizer.Bytes(token); f.tokenizer.IsControl(token) {
			text.WriteString("{{" + strings.Trim(bytes, "<|>") + "}}")
		} else {
			text.WriteString(bytes)
		}
	}
	return text.String()
}

func unspell(f *Format, text string) (tokens []int32) {
	for text != "" {
		before, rest, _ := strings.Cut(text, "{{")
		name, rest, _ := strings.Cut(rest, "}}")
		tokens, text = slices.Concat(tokens, f.tokenizer.EncodeOrdinary(before), f.controlToken("<|"+name+"|>")), rest
	}
	return tokens
}

func wantEqual[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %#v\nwant %#v", what, got, want)
	}
}

func spellEncoded(t *testing.T, f *Format, messages []Message, o Options) string {
	t.Helper()
	tokens, err := f.Encode(messages, o)
	if err != nil {
		t.Fatal(err)
	}
	return spell(f, tokens)
}

// harmonyCase is a line that testdata/harmony.py writes: a conversation, or a reply with its parts.
type harmonyCase struct {
	Name     string
	Messages []Message
	Tools    json.RawMessage
	Effort   string
	Reply    *harmonyParts
	Spelled  string
	Tokens   []int32 // only with the real vocabulary
}

type harmonyParts struct {
	Reasoning, Content string
	Calls              []string
}

func (c harmonyCase) check(t *testing.T, f *Format) {
	tokens := unspell(f, c.Spelled)
	if c.Reply != nil {
		wantEqual(t, "parts", splitHarmony(f, tokens, 3), *c.Reply)
	} else {
		var err error
		if tokens, err = f.Encode(c.Messages, Options{Tools: c.Tools, Effort: c.Effort}); err != nil {
			t.Fatal(err)
		}
		wantEqual(t, "text", spell(f, tokens), c.Spelled)
	}
	if c.Tokens != nil && !slices.Equal(tokens, c.Tokens) {
		t.Errorf("got tokens %v\nwant %v", tokens, c.Tokens)
	}
}

// splitHarmony streams a reply in pieces of so many bytes.
func splitHarmony(f *Format, tokens []int32, size int) harmonyParts {
	s := f.NewSplitter(nil, Options{Tools: json.RawMessage(harmonyAdd)})
	var text []byte
	for _, token := range tokens {
		s.Mark(token, len(text))
		text = append(text, f.tokenizer.Bytes(token)...)
	}
	var all []Parts
	for piece := range slices.Chunk(text, size) {
		all = append(all, s.Add(string(piece)))
	}
	return addUpParts(append(all, s.End(""))...)
}

func addUpParts(all ...Parts) harmonyParts {
	sum := harmonyParts{Calls: []string{}}
	for _, parts := range all {
		sum.Reasoning, sum.Content = sum.Reasoning+parts.Reasoning, sum.Content+parts.Content
		for _, call := range parts.Calls {
			if call.Err != nil {
				sum.Calls = append(sum.Calls, call.Err.Error())
			} else {
				sum.Calls = append(sum.Calls, functionPrefix+call.Name+" "+string(call.Arguments))
			}
		}
	}
	return sum
}

func TestHarmonyEqualsThePackage(t *testing.T) {
	f := loadHarmony(t)
	for _, c := range decodeLines[harmonyCase](t, readFile(t, "testdata/harmony/cases.jsonl")) {
		t.Run(c.Name, func(t *testing.T) { c.check(t, f) })
	}
}

func TestHarmonyIsChosenByTokensAndTemplate(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/harmony")); err != nil {
		t.Fatal(err)
	}
	loadWith := func(name, text string) *Format {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return mustLoad(t, dir)
	}
	f := loadWith("generation_config.json", `{"eos_token_id": [258, 257, 262]}`)
	wantEqual(t, "stop tokens, which leave out <|end|>", spell(f, f.StopTokens()), "{{return}}{{call}}{{endoftext}}")
	question := []Message{{Role: roleUser, Content: "Hi"}}
	wantEqual(t, "with Harmony's template", loadWith("chat_template.jinja", "<|channel|>").harmony != nil, true)
	wantEqual(t, "with another", mustRender(t, loadWith("chat_template.jinja", "Q: {{ messages[0].content }}"), question, Options{}), "Q: Hi")
}

func TestHarmonyEfforts(t *testing.T) {
	f, question := loadHarmony(t), []Message{{Role: roleUser, Content: "Hi"}}
	for given, level := range map[string]string{"": "medium", "minimal": "low", "xhigh": "high", "max": "high"} {
		text := spellEncoded(t, f, question, Options{Effort: given, Thinking: new(true)})
		wantEqual(t, given, strings.Contains(text, "\nReasoning: "+level+"\n"), true)
	}
	off := spellEncoded(t, f, question, Options{Thinking: new(false)})
	if !strings.Contains(off, "Reasoning: low") ||
		!strings.HasSuffix(off, "Hi{{end}}{{start}}assistant{{channel}}analysis{{message}}{{end}}{{start}}assistant") {
		t.Errorf("with thinking off: %s", off)
	}
}

func TestHarmonyTakesEveryFormOfATurn(t *testing.T) {
	f := loadHarmony(t)
	encode := func(turn string) string {
		return spellEncoded(t, f, decode[[]Message](t, `[{"role": "user", "content": "Hi"}, {"role": "assistant", `+turn+`}]`), Options{})
	}
	for _, turn := range []string{
		`"content": "<think>\nHm.\n</think>\n\n42"`,
		`"content": [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "42"}]`,
		`"content": "42", "reasoning": "Hm.", "tool_calls": []`,
	} {
		wantEqual(t, turn, encode(turn), encode(`"content": "42", "reasoning_content": "Hm."`))
	}
	wantEqual(t, "arguments as an object", encode(`"content": null, "tool_calls": [{"name": "f", "arguments": {"b": 1.0, "a": "é"}}]`),
		encode(`"content": "", "tool_calls": [{"function": {"name": "f", "arguments": "{\"b\":1.0,\"a\":\"é\"}"}}]`))
}

func TestHarmonyPutsEachResultAfterItsCall(t *testing.T) {
	_, got, _ := strings.Cut(spellEncoded(t, loadHarmony(t), decode[[]Message](t, `[{"role": "user", "content": "Hi"},
		{"role": "assistant", "content": "", "tool_calls": [{"id": "1", "name": "f"}, {"id": "2", "name": "g"}]},
		{"role": "tool", "tool_call_id": "2", "content": "G"}, {"role": "tool", "content": "F"},
		{"role": "system", "content": "Stop."}]`), Options{}), "Hi{{end}}")
	exchange := func(name, result string) string {
		return "{{start}}assistant to=functions." + name + "{{channel}}commentary {{constrain}}json{{message}}{}{{call}}" +
			"{{start}}functions." + name + " to=assistant{{channel}}commentary{{message}}" + result + "{{end}}"
	}
	wantEqual(t, "notes", got, exchange("f", "F")+exchange("g", "G")+
		"{{start}}developer{{message}}# Instructions\n\nStop.{{end}}{{start}}assistant")
}

func TestHarmonyRefusals(t *testing.T) {
	f := loadHarmony(t)
	for messages, want := range map[string]string{
		`[]`:                                  "at least one message",
		`[{"role": "critic", "content": ""}]`: `message 1: its role must be`,
		`[{"role": "tool", "content": "42"}]`: "needs a call before it",
		`[{"role": "assistant", "content": "", "tool_calls": [{}]}]`: `needs a function with a "name"`,
	} {
		_, err := f.Encode(decode[[]Message](t, messages), Options{})
		wantError(t, err, want)
	}
	_, err := f.Encode([]Message{{Role: roleUser}}, Options{Effort: "some"})
	wantError(t, err, `low, medium or high, not "some"`)
	wantError(t, f.Check(Options{Tools: json.RawMessage(`[{}]`)}), `needs a "name"`)
	deep := `[{"name": "f", "parameters": ` + strings.Repeat(`{"items": `, 101) + "1" + strings.Repeat("}", 102) + "]"
	wantError(t, f.Check(Options{Tools: json.RawMessage(deep)}), "nested more than 100 deep")
}
