package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

func (w *workspace) tokenize(input string) []sequence {
	w.t.Helper()
	return decodeLines[sequence](w.t, w.exit(0, input, "tokenize", "--model", w.Model).stdout)
}

func (w *workspace) generate(input string, flags ...string) []sequence {
	w.t.Helper()
	args := append([]string{"generate", "--model", w.Model, "--device", "cpu", "--json"}, flags...)
	return decodeLines[sequence](w.t, w.exit(0, input, args...).stdout)
}

func TestTokenize(t *testing.T) {
	w := newWorkspace(t)
	const input = `{"messages": [{"role": "user", "content": "Hi"}]}
{"text": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"}

{"text": "<|im_end|>"}
{"tokens": [3, 1]}
{"text": ""}`
	w.write("rows.jsonl", "\ufeff"+strings.ReplaceAll(input, "\n", "\r\n"))
	fromFile := w.succeed("tokenize", "--model", w.Model, "rows.jsonl").stdout
	assertContains(t, fromFile, "\n"+`{"tokens":[482]}`+"\n"+`{"tokens":[3,1]}`+"\n"+`{"tokens":[]}`+"\n")
	rows := w.tokenize(input)
	if !slices.Equal(rows[0].Tokens, rows[1].Tokens) || !slices.Equal(rows[0].Tokens, decodeLines[sequence](t, fromFile)[0].Tokens) {
		t.Errorf("messages and their text gave %v, and the file %s", rows[:2], fromFile)
	}
}

func TestScoreMatchesPEFTWithoutATokenizer(t *testing.T) {
	w := newWorkspace(t)
	w.Fixture = fixture.Load(t, "llama")
	rows := []sequence{{Tokens: w.Long.Tokens}, {Tokens: []int32{5}}, {Tokens: []int32{}}, {Tokens: w.Short.Tokens}}
	near := func(got float32, want float64) bool { return math.Abs(float64(got)-want) < 1e-3 }
	for adapter, want := range map[string][][]float64{
		"":        {w.Long.Base, nil, nil, w.Short.Base},
		w.Adapter: {w.Long.Adapted, nil, nil, w.Short.Adapted},
	} {
		for i, row := range w.score(rows, "--adapter", adapter) {
			if !slices.Equal(row.Tokens, rows[i].Tokens) || row.Logprobs == nil || !slices.EqualFunc(row.Logprobs, want[i], near) {
				t.Errorf("adapter %q, row %d: got %v, want %v", adapter, i, row.Logprobs, want[i])
			}
		}
	}
	if out := w.succeed("score", "--model", w.Model); out.stdout != "" {
		t.Errorf("no rows gave %q", out.stdout)
	}
}

func TestABadRowIsNamedBeforeAnyIsComputed(t *testing.T) {
	w := newWorkspace(t)
	tooLong := `{"tokens": [` + strings.Repeat("1,", 2048) + "1]}"
	for row, want := range map[string]string{
		`{"tokens": [1, 1024]}`: "vocabulary of 1024",
		`{"tokens": [1, null]}`: "tokens[1]",
		`{"tokens": [1.5]}`:     "list of ids",
		`{"prompt": "Hi"}`:      `"text"`,
		`Hi`:                    "not JSON",
		tooLong:                 "context of 2048",
	} {
		for _, command := range []string{"score", "generate"} {
			out := w.exit(1, `{"text": "fine"}`+"\n\n"+row, command, "--model", w.Model)
			assertContains(t, out.stderr, "stdin:3: ", want)
			if out.stdout != "" {
				t.Errorf("%s wrote %q", command, out.stdout)
			}
		}
	}
}

func TestGeneratedLogprobsEqualScoredOnes(t *testing.T) {
	w := newWorkspace(t)
	prompts := [][]int32{w.Long.Tokens[:490], w.Short.Tokens, w.Long.Tokens}
	var input strings.Builder
	for _, prompt := range prompts {
		fmt.Fprintf(&input, `{"tokens": %s}`+"\n", strings.ReplaceAll(fmt.Sprint(prompt), " ", ","))
	}
	for _, temperature := range []string{"0", "0.7", "1"} {
		flags := []string{"--adapter", w.Adapter, "--temperature", temperature}
		generated := w.generate(input.String(), append(flags, "--max-tokens", "40", "--top-p", "0.9")...)
		var whole []sequence
		for i, prompt := range prompts {
			whole = append(whole, sequence{Tokens: slices.Concat(prompt, generated[i].Tokens)})
		}
		if len(whole[0].Tokens) <= 512 {
			t.Fatal("the first sample stopped before position 512")
		}
		for i, scored := range w.score(whole, flags...) {
			assertEndsWith(t, scored.Logprobs, generated[i].Logprobs)
		}
	}
}

func TestSeedsAndFinishReasons(t *testing.T) {
	w := newWorkspace(t)
	twice := strings.Repeat(`{"messages": [{"role": "user", "content": "Hi"}]}`+"\n", 2)
	rows := w.generate(twice, "--max-tokens", "12", "--seed", "1")
	same := w.generate("", "--max-tokens", "12", "--seed", "1", "--prompt", "Hi")[0]
	other := w.generate("", "--max-tokens", "12", "--seed", "2", "--prompt", "Hi")[0]
	if !slices.Equal(same.Tokens, rows[0].Tokens) || slices.Equal(other.Tokens, same.Tokens) || slices.Equal(rows[1].Tokens, same.Tokens) {
		t.Errorf("seed 1 gave %v and then %v, and seed 2 gave %v", rows, same, other)
	}
	if same.Finish != "length" || len(same.Tokens) != 12 {
		t.Errorf("got %+v", same)
	}

	config := filepath.Join(w.Model, "generation_config.json")
	check(t, os.WriteFile(config, fmt.Appendf(nil, `{"eos_token_id": %d}`, same.Tokens[0]), 0o666))
	stopped := w.generate("", "--seed", "1", "--prompt", "Hi")[0]
	if stopped.Finish != "stop" || !slices.Equal(stopped.Tokens, same.Tokens[:1]) || stopped.Text != "" {
		t.Errorf("with its first token as the end token, got %+v", stopped)
	}
}

func TestGeneratedTextCannotActOnATerminal(t *testing.T) {
	w := newWorkspace(t)
	input := strings.Repeat(`{"text": "Hi"}`+"\n", 64)
	var raw strings.Builder
	for _, row := range w.generate(input, "--max-tokens", "64", "--temperature", "100") {
		raw.WriteString(row.Text)
	}
	shown := w.exit(0, input, "generate", "--model", w.Model, "--device", "cpu", "--max-tokens", "64", "--temperature", "100").stdout
	if !strings.Contains(raw.String(), "\x1b") || strings.Contains(shown, "\x1b") || !strings.Contains(shown, `\x1b`) {
		t.Errorf("an escape character must be sampled, and then spelled out: %q", shown)
	}
}
