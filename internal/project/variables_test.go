package project

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"

	"lockstep/internal/datafile"
)

func expand(t *testing.T, text, metadata, declared string) string {
	t.Helper()
	line, err := json.Marshal(map[string]any{
		"messages":  []any{map[string]string{"role": "user", "content": text}},
		"metadata":  json.RawMessage(metadata),
		"variables": json.RawMessage(declared),
	})
	must(t, err)
	var row Row
	wantEqual(t, new(rowParser).check(&row, datafile.Record{JSON: line}), nil)
	return row.Messages[0].Content
}

func substituteInPython(t *testing.T, texts []string, values string) []string {
	t.Helper()
	const script = "import json, string, sys; values = json.loads(sys.argv[1]); " +
		"print(json.dumps([string.Template(text).safe_substitute(values) for text in json.load(sys.stdin)]))"
	input, err := json.Marshal(texts)
	must(t, err)
	python := exec.Command("python3", "-X", "utf8", "-c", script, values)
	python.Stdin = bytes.NewReader(input)
	output, err := python.Output()
	must(t, err)
	var substituted []string
	must(t, json.Unmarshal(output, &substituted))
	return substituted
}

func TestTemplatingAgreesWithPython(t *testing.T) {
	const values = `{"s": "a $n", "n": -0, "null": null, "": 1, "1": 2, "s_1": "S",
		"f": [1.0, 1e2, 1e-5, 0.0001, 1e16, 123456789012345.6, -0.0, 1e999, 2.50],
		"o": {"z": [true, false, {}], "a": [[]]}, "q": ["it's", "\"'", "é\\\n\t\u0007\u00a0\u200b🙂"]}`
	texts := []string{"$s|${n}th|$null|$f|$o|$q|$unknown ${} ${s $ $1 $$ $$s $$$n $sé $s_ $"}
	pieces := []string{"$", "$", "$", "${", "{", "}", "s", "n", "x", "_", "1", " ", "é", "\n"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 3000 {
		text := "$n " // with one name in use, $$ is an escape
		for range random.IntN(12) {
			text += pieces[random.IntN(len(pieces))]
		}
		texts = append(texts, text)
	}
	for i, want := range substituteInPython(t, texts, values) {
		wantEqual(t, expand(t, texts[i], "null", values), want)
		if !strings.Contains(texts[i], "$s$") && !strings.Contains(texts[i], "$n$") && !strings.Contains(texts[i], "$s_1$") {
			wantEqual(t, expand(t, texts[i], values, "null"), want)
		}
	}
}

func TestTemplatingLeavesLaTeXAlone(t *testing.T) {
	for text, want := range map[string]string{
		"Solve $$y^2 = 4$$ for $5.":     "Solve $$y^2 = 4$$ for $5.",
		"Solve $$x^2 = 4$$.":            "Solve $$x^2 = 4$$.",
		"Find $x$ if $x + $a = 3$.":     "Find $x$ if $x + 1 = 3$.",
		"Is $x$ equal to ${x}?":         "Is $x$ equal to 2?",
		"$x$a, $x${a}, $x$$ and $$$x":   "21, 21, 2$ and $2",
		"A declared name wins: $1+$a$.": "A declared name wins: $1+1$.",
		"It can be escaped: $$a":        "It can be escaped: $a",
	} {
		wantEqual(t, expand(t, text, `{"x": 2, "a": 0}`, `{"a": 1}`), want)
	}
}
