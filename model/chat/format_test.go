package chat

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
)

// referenceCase is a line that testdata/reference.py writes.
type referenceCase struct {
	Name     string
	Model    string // a folder; or else
	Template string // a file, to go with the chatml folder's tokenizer
	Messages []Message
	Tools    json.RawMessage
	Thinking *bool
	Tokens   []int32 // nil if Transformers rejects the conversation
	Mask     []int   // from the template's generation tags, if it has any
}

func (c referenceCase) options() Options {
	return Options{Tools: c.Tools, Thinking: c.Thinking}
}

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func decodeLines[T any](t *testing.T, lines []byte) (values []T) {
	t.Helper()
	for line := range bytes.Lines(lines) {
		values = append(values, decode[T](t, string(line)))
	}
	if len(values) == 0 {
		t.Fatal("no cases")
	}
	return values
}

// modelFolder returns a copy of the chatml folder with some files added or replaced.
func modelFolder(t testing.TB, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("testdata/chatml")); err != nil {
		t.Fatal(err)
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func mustLoad(t testing.TB, dir string) *Format {
	t.Helper()
	f, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func withTemplate(t testing.TB, source string) *Format {
	t.Helper()
	return mustLoad(t, modelFolder(t, map[string]string{"chat_template.jinja": source}))
}

func withFixtureTemplate(t testing.TB, name string) *Format {
	t.Helper()
	return withTemplate(t, string(readFile(t, "testdata/templates/"+name+".jinja")))
}

func mustRender(t *testing.T, f *Format, messages []Message, o Options) string {
	t.Helper()
	tokens, err := f.Encode(messages, o)
	if err != nil {
		t.Fatal(err)
	}
	return f.Tokenizer().Decode(tokens)
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

func greeting() []Message {
	return []Message{{Role: "user", Content: "Hi"}}
}

// forEachCase runs check as a subtest for each line of cases.
func forEachCase(t *testing.T, cases []byte, check func(*testing.T, *Format, referenceCase)) {
	formats := map[string]*Format{}
	for _, c := range decodeLines[referenceCase](t, cases) {
		source := c.Model + c.Template
		if formats[source] == nil && c.Model != "" {
			formats[source] = mustLoad(t, c.Model)
		} else if formats[source] == nil {
			formats[source] = withTemplate(t, string(readFile(t, c.Template)))
		}
		t.Run(filepath.Base(source)+"/"+c.Name, func(t *testing.T) { check(t, formats[source], c) })
	}
}

func checkEncode(t *testing.T, f *Format, c referenceCase) {
	got, err := f.Encode(c.Messages, c.options())
	if (err != nil) != (c.Tokens == nil) {
		t.Errorf("got error %v where Transformers gives %d tokens", err, len(c.Tokens))
	} else if !slices.Equal(got, c.Tokens) {
		t.Errorf("\n got %q\nwant %q", f.Tokenizer().Decode(got), f.Tokenizer().Decode(c.Tokens))
	}
}

func TestEncodeMatchesTransformers(t *testing.T) {
	forEachCase(t, readFile(t, "testdata/cases.jsonl"), checkEncode)
}

func TestConcurrentEncode(t *testing.T) {
	forEachCase(t, readFile(t, "testdata/cases.jsonl"), func(t *testing.T, f *Format, c referenceCase) {
		var group sync.WaitGroup
		for range 4 {
			group.Go(func() { checkEncode(t, f, c) })
		}
		group.Wait()
	})
}

func TestListContent(t *testing.T) {
	messages := decode[[]Message](t, `[
		{"role": "user", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]},
		{"role": "assistant", "content": [{"type": "thinking", "thinking": "c"}, {"type": "text", "text": "d"}]}]`)
	const want = "<|im_start|>user\nab<|im_end|>\n<|im_start|>assistant\n<think>\nc\n</think>\n\nd<|im_end|>\n"
	for _, name := range []string{"chatml", "thinking"} {
		if got := mustRender(t, withFixtureTemplate(t, name), messages, Options{}); got != want {
			t.Errorf("%s: got %q", name, got)
		}
	}

	takesParts := withTemplate(t, `{% for m in messages %}{% if m.content is string %}{{ m.content }}`+
		`{% else %}{% for part in m.content %}({{ part.text }}){% endfor %}{% endif %}`+
		`{% if m.reasoning_content %} because {{ m.reasoning_content }}{% endif %}{% endfor %}`)
	if got := mustRender(t, takesParts, messages, Options{}); got != "(a)(b)d because c" {
		t.Errorf("a template that takes parts got %q", got)
	}
}

func TestBadInputIsAnError(t *testing.T) {
	f := mustLoad(t, "testdata/chatml")
	_, err := f.Encode(nil, Options{})
	wantError(t, err, "at least one message")
	for _, tools := range []string{`["add"]`, `{}`, `[`} {
		_, err = f.Encode(greeting(), Options{Tools: json.RawMessage(tools)})
		wantError(t, err, "tools")
	}
}

func TestReply(t *testing.T) {
	f := mustLoad(t, "testdata/chatml")
	for sampled, want := range map[string]string{
		"":                            "",
		"<|im_end|>":                  "",
		"cut off":                     "cut off",
		"<think>a</think>b<|im_end|>": "<think>a</think>b",
	} {
		if got := f.Reply(f.Tokenizer().Encode(sampled)); got != (Message{Role: "assistant", Content: want}) {
			t.Errorf("Reply(%q) = %+v", sampled, got)
		}
	}
}

func TestEffort(t *testing.T) {
	f := withTemplate(t, `{{ reasoning_effort | default("medium") }}`)
	for effort, want := range map[string]string{"": "medium", "high": "high"} {
		if got := mustRender(t, f, greeting(), Options{Effort: effort}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTemplateCannotChangeTheTools(t *testing.T) {
	for _, change := range []string{
		`{% set _ = tools.append(1) %}`,
		`{% set ns = namespace() %}{% for ns in tools %}{% set ns.type = ns.type + "!" %}{% endfor %}`,
		`{% set tool = tools[0].function %}{% set tool.name = tool.name + "!" %}`,
	} {
		f := withTemplate(t, change+"{{ tools }}")
		first := mustRender(t, f, greeting(), withTools())
		if second := mustRender(t, f, greeting(), withTools()); first != second {
			t.Errorf("got %s\nand then %s", first, second)
		}
	}
}

func TestDocument(t *testing.T) {
	plain := string(readFile(t, "testdata/chatml/tokenizer.json"))
	opened := strings.Replace(plain, `"post_processor":null`, `"post_processor": {"type": "Sequence", "processors": [
		{"type": "ByteLevel"}, {"type": "TemplateProcessing", "special_tokens": {"S": {"ids": [481]}},
		"single": [{"SpecialToken": {"id": "S"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "S"}}]}]}`, 1)
	renamed := strings.ReplaceAll(plain, "<|endoftext|>", "<pad>")
	for file, want := range map[string]string{
		plain:   "Hi<|endoftext|>",
		opened:  "<|im_start|>Hi<|endoftext|>",
		renamed: "Hi<|im_end|>",
	} {
		files := map[string]string{"tokenizer.json": file, "tokenizer_config.json": `{"eos_token": "<|im_end|>"}`}
		f := mustLoad(t, modelFolder(t, files))
		if tokens, err := f.Document("Hi"); err != nil || f.Tokenizer().Decode(tokens) != want {
			t.Errorf("got %q and error %v, want %q", f.Tokenizer().Decode(tokens), err, want)
		}
	}
	endless := modelFolder(t, map[string]string{"tokenizer.json": renamed, "tokenizer_config.json": "{}"})
	_, err := mustLoad(t, endless).Document("Hi")
	wantError(t, err, "eos_token")
}

func TestOneToolInTwoStyles(t *testing.T) {
	f := withTemplate(t, `{{ tools[0] | tojson }} {{ tools[0] | tojson(indent=1) }} {{ tools[-1] | tojson }}`)
	o := Options{Tools: json.RawMessage(`[{"name": "f"}, {}]`)}
	for range 2 {
		if got := mustRender(t, f, greeting(), o); got != "{\"name\": \"f\"} {\n \"name\": \"f\"\n} {}" {
			t.Errorf("got %q", got)
		}
	}
}
