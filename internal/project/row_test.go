package project

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestRowKeepsItsPlaceAndFields(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": "\n" + `{"id": 1, "tools": [], "docker": null, "rewards": ["a", "b"], ` +
		`"metadata": {"n": 12345678901234567890, "who": "x"}, "variables": {"who": "Ann"}, "messages": [` +
		`{"role": "system", "content": "$n"}, {"name": "u", "role": "user", "content": [{"type": "text", "text": "${who}s"}]}]}`})
	row := load(t).Train[0]
	wantEqual(t, row.Position(), "train.jsonl:2")
	wantEqual(t, row.Rewards, []string{"a", "b"})
	wantEqual(t, string(row.Metadata), `{"n": 12345678901234567890, "who": "x"}`)
	messages, err := json.Marshal(row.Messages)
	must(t, err)
	wantEqual(t, string(messages), `[{"role":"system","content":"12345678901234567890"},`+
		`{"name":"u","role":"user","content":[{"type":"text","text":"Anns"}]}]`)
}

func TestBadRowsAreNamed(t *testing.T) {
	const user = `{"role": "user", "content": "a"}`
	withMessage := func(m string) string { return `{"rewards": ["r"], "messages": [` + m + `]}` }
	withField := func(f string) string { return `{"rewards": ["r"], "messages": [` + user + `], ` + f + `}` }
	for row, want := range map[string]string{
		`{"messages": `:                "not valid JSON",
		`"text"`:                       "must be a JSON object",
		`{"messages": [` + user + `]}`: "needs rewards",
		`{"rewards": "r", "messages": [` + user + `]}`:        "list of names",
		`{"rewards": ["r", "r"], "messages": [` + user + `]}`: `"r" twice`,
		withField(`"rewards": ["s"]`):                         `key "rewards" twice`,
		withField(`"tools": ["add"]`):                         "tools is not supported yet",
		withField(`"docker": "python"`):                       "docker is not supported yet",
		withField(`"metadata": {"a": NaN}`):                   "no NaN or Infinity",
		withField(`"metadata": 3`):                            "metadata must be a JSON object",
		withMessage(``):                                       "needs messages",
		withMessage(`{"role": "human", "content": "a"}`):      `role "human"`,
		withMessage(`{"role": "user", "content": null}`):      "message 1 needs content",
		withMessage(`{"role": "tool", "content": "a"}`):       "tools are not supported yet",
		withMessage(`{"role": "assistant", "content": "a"}`):  "must not end with",

		withMessage(`{"role": "user", "content": [{"type": "image"}]}`): `"image"`,
	} {
		enter(t, map[string]string{"train.jsonl": goodRow + row + "\n" + goodRow})
		p, err := Load(".", Options{})
		wantProblems(t, err, want)
		wantProblems(t, err, "train.jsonl:2: ")
		wantEqual(t, len(p.Train), 2)
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	for data, want := range map[string]string{
		"\n":                        "train.jsonl: the file has no rows",
		"[\n" + goodRow + "]":       "train.jsonl:1: this is not JSON Lines",
		"{\n\"messages\": []\n}":    "train.jsonl:1: this is not JSON Lines",
		"\x1f\x8b\x08\x00":          "compressed",
		strings.Repeat("x\n", 1000): "train.jsonl:6 and 994 more)",
	} {
		enter(t, map[string]string{"train.jsonl": data})
		_, err := Load(".", Options{})
		wantProblems(t, err, want)
	}
	enter(t, nil)
	_, err := Load(".", Options{Overrides: []string{"dataset_type=sft", "data.eval_file=gone.jsonl"}})
	wantProblems(t, err, "train.jsonl:1: an sft row needs an assistant message", "gone.jsonl does not exist")
}

func numberedRows(count int) string {
	var rows strings.Builder
	for i := range count {
		rows.WriteString(strings.Replace(goodRow, "héllo", fmt.Sprint(i), 1))
	}
	return rows.String()
}

func lineNumbers(rows []Row) []int {
	var numbers []int
	for _, row := range rows {
		numbers = append(numbers, row.Line)
	}
	return numbers
}

func TestValSplitIsASeededPartition(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": numberedRows(40)})
	p := load(t, "data.val_split=0.25")
	wantEqual(t, len(p.Eval), 10)
	wantEqual(t, p.Notices, nil)
	wantEqual(t, slices.Sorted(slices.Values(lineNumbers(slices.Concat(p.Train, p.Eval)))), lineNumbers(load(t).Train))
	wantEqual(t, load(t, "data.val_split=0.25").Eval, p.Eval)
	if slices.Equal(lineNumbers(load(t, "data.val_split=0.25", "trainer.seed=1").Eval), lineNumbers(p.Eval)) {
		t.Error("another seed held out the same rows")
	}
	wantEqual(t, len(load(t, "data.val_split=0.001").Eval), 1)
	_, err := Load(".", Options{Overrides: []string{"data.val_split=0.25", "data.batch_size=31"}})
	wantProblems(t, err, "leaves 30 rows")
	_, err = Load(".", Options{Overrides: []string{"data.val_split=0.25", "data.eval_file=train.jsonl"}})
	wantProblems(t, err, "keep one")
}

func TestHeldOutRowsThatAreTrainedOnGetANotice(t *testing.T) {
	enter(t, map[string]string{"eval.jsonl": numberedRows(2) + goodRow})
	wantEqual(t, load(t, "data.eval_file=eval.jsonl").Notices,
		[]string{"1 of 3 held-out rows repeat the messages of a training row (the first is eval.jsonl:3)"})
}

func TestTemplatingAgreesWithPython(t *testing.T) {
	const (
		values = `{"s": "a $n", "n": -0, "null": null, "f": [1.0, 1e2, 1e-5, 0.0001, 1e16, 123456789012345.6, -0.0, 1e999, 2.50],
			"o": {"z": [true, false, {}], "a": [[]]}, "q": ["it's", "\"'", "é\\\n\t\u0007\u00a0\u200b🙂"]}`
		text   = "$s|${n}th|$null|$f|$o|$q|$unknown ${} ${s $ $1 $$ $$s $$$n $sé $s_ $"
		script = "import json, string, sys; print(json.dumps(string.Template(sys.argv[1]).safe_substitute(json.loads(sys.argv[2]))))"
	)
	output, err := exec.Command("python3", "-X", "utf8", "-c", script, text, values).Output()
	must(t, err)
	var want string
	must(t, json.Unmarshal(output, &want))
	names := variables{}
	must(t, names.add("variables", []byte(values)))
	wantEqual(t, names.expand(text), want)
	wantEqual(t, names.expand("Solve $$x^2 = 4$$ for $5."), "Solve $$x^2 = 4$$ for $5.")
}

func BenchmarkParseRow(b *testing.B) {
	text := []byte(`{"messages": [{"role": "user", "content": "` + strings.Repeat("It costs $5 a day. ", 20) +
		`"}], "rewards": ["final_number"], "metadata": {"answer": "72"}}`)
	for b.Loop() {
		if faults := new(Row).parse(text, RL); len(faults) > 0 {
			b.Fatal(faults)
		}
	}
}
