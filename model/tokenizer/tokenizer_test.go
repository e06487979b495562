package tokenizer

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

// families are the folders in testdata that hold a supported tokenizer.
var families = []string{"qwen", "llama", "smollm", "gpt2", "unknown_bytes"}

// referenceCase is a line that testdata/reference.py writes.
type referenceCase struct {
	Text    *string // nil: only decode
	Tokens  []int32
	Decoded *string // nil: the same as Text
}

func parseCases(t testing.TB, lines []byte) []referenceCase {
	t.Helper()
	var cases []referenceCase
	for line := range bytes.Lines(lines) {
		var c referenceCase
		if err := json.Unmarshal(line, &c); err != nil {
			t.Fatal(err)
		}
		if c.Decoded == nil {
			c.Decoded = c.Text
		}
		cases = append(cases, c)
	}
	if len(cases) == 0 {
		t.Fatal("no cases")
	}
	return cases
}

func readFixture(t testing.TB, family, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join("testdata", family, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func mustLoad(t testing.TB, dir string) *Tokenizer {
	t.Helper()
	tokenizer, err := Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tokenizer
}

func checkCases(t *testing.T, tokenizer *Tokenizer, cases []referenceCase) {
	t.Helper()
	for _, c := range cases {
		if c.Text != nil {
			if got := tokenizer.Encode(*c.Text); !slices.Equal(got, c.Tokens) {
				t.Errorf("Encode(%+q)\n got %v\nwant %v", *c.Text, got, c.Tokens)
			}
		}
		if got := tokenizer.Decode(c.Tokens); got != *c.Decoded {
			t.Errorf("Decode(%v)\n got %+q\nwant %+q", c.Tokens, got, *c.Decoded)
		}
	}
}

func TestMatchesHuggingFace(t *testing.T) {
	for _, family := range families {
		t.Run(family, func(t *testing.T) {
			checkCases(t, mustLoad(t, "testdata/"+family), parseCases(t, readFixture(t, family, "cases.jsonl")))
		})
	}
}

func TestConcurrentUse(t *testing.T) {
	tokenizer := mustLoad(t, "testdata/llama")
	cases := parseCases(t, readFixture(t, "llama", "cases.jsonl"))
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() { checkCases(t, tokenizer, cases) })
	}
	group.Wait()
}

func TestAnyTextSurvives(t *testing.T) {
	tokenizer := mustLoad(t, "testdata/llama")
	texts := rapid.String()
	for seed := range 500 {
		text := texts.Example(seed)
		if got := tokenizer.Decode(tokenizer.Encode(text)); got != text {
			t.Fatalf("%+q came back as %+q", text, got)
		}
	}
}

// The expected texts are those of Python's bytes.decode(errors="replace").
func TestInvalidUTF8IsReplaced(t *testing.T) {
	tokenizer := mustLoad(t, "testdata/qwen")
	for text, want := range map[string]string{
		"a\xffb":           "a\ufffdb",
		"\xf0\x9f\x98 ok":  "\ufffd ok",
		"\xed\xa0\x80":     "\ufffd\ufffd\ufffd",
		"\xc0\xaf\xe4\xbd": "\ufffd\ufffd\ufffd",
	} {
		if got := tokenizer.Encode(text); !slices.Equal(got, tokenizer.Encode(want)) {
			t.Errorf("%+q was read as %+q, want %+q", text, tokenizer.Decode(got), want)
		}
	}
}

// These words would overflow a bounded regular expression stack, and take hours in quadratic time.
func TestVeryLongWords(t *testing.T) {
	tokenizer := mustLoad(t, "testdata/qwen")
	for _, unit := range []string{"a", " ", " \n", "=", "\u0316"} {
		text := strings.Repeat(unit, 300_000) + "x"
		if tokenizer.Decode(tokenizer.Encode(text)) != text {
			t.Errorf("a long run of %+q did not survive", unit)
		}
	}
}

func TestNegativeIDsDecodeToNothing(t *testing.T) {
	if got := mustLoad(t, "testdata/qwen").Decode([]int32{-1, -100}); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestCacheKeepsTheLatestShortText(t *testing.T) {
	c := newCache(1, 2)
	var got []int32
	var computed []string
	for _, text := range []string{"a", "a", "bb", "ccc", "ccc", "bb", "a"} {
		got = c.encode(got, text, func(dst []int32, text string) []int32 {
			computed = append(computed, text)
			return append(dst, int32(len(text)))
		})
	}
	if !slices.Equal(got, []int32{1, 1, 2, 3, 3, 2, 1}) || strings.Join(computed, " ") != "a bb ccc ccc a" {
		t.Errorf("got %v by computing %q", got, computed)
	}
}

func TestCheckSame(t *testing.T) {
	qwen := mustLoad(t, "testdata/qwen")
	if err := qwen.CheckSame(mustLoad(t, "testdata/qwen")); err != nil {
		t.Error(err)
	}
	dir := t.TempDir()
	for name, data := range map[string][]byte{
		"tokenizer.json":        readFixture(t, "qwen", "tokenizer.json"),
		"tokenizer_config.json": []byte(`{"pad_token": "<pad>"}`),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	const want = `token 489 is missing in one and "<pad>" in the other`
	if err := qwen.CheckSame(mustLoad(t, dir)); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want %s", err, want)
	}
	if mustLoad(t, dir).CheckSame(qwen) == nil || qwen.CheckSame(mustLoad(t, "testdata/llama")) == nil {
		t.Error("different tokenizers passed for the same")
	}
}

func BenchmarkEncode(b *testing.B) {
	tokenizer := mustLoad(b, "testdata/qwen")
	text := strings.Repeat("The user asks a question, and the assistant gives 12 answers.\n", 1000) // too long to cache
	b.SetBytes(int64(len(text)))
	for b.Loop() {
		tokenizer.Encode(text)
	}
}
