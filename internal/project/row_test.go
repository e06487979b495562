package project

import (
	"encoding/json"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
)

func TestRowKeepsItsPlaceAndFields(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": "\n" + `{"id": 1, "tools": [], "docker": null, "rewards": ["a", "b"], ` +
		`"metadata": {"n": 12345678901234567890, "who": "x"}, "variables": {"who": "Ann"}, "messages": [` +
		`{"role": "system", "content": "$n"}, {"content": "$who", "role": "user"}, {"name": "u", "role": "user", "content": [{"type": "text", "text": "${who}s"}]}]}`})
	row := all(t, load(t).Train)[0]
	wantEqual(t, row.Position(), "train.jsonl:2")
	wantEqual(t, row.Rewards, []string{"a", "b"})
	wantEqual(t, row.Tools, []string{})
	wantEqual(t, string(row.Metadata), `{"n": 12345678901234567890, "who": "x"}`)
	messages, err := json.Marshal(row.Messages)
	must(t, err)
	wantEqual(t, string(messages), `[{"role":"system","content":"12345678901234567890"},{"content":"Ann","role":"user"},`+
		`{"name":"u","role":"user","content":[{"type":"text","text":"Anns"}]}]`)
}

func TestBadRowsAreNamed(t *testing.T) {
	const user = `{"role": "user", "content": "a"}`
	withMessage := func(m string) string { return `{"rewards": ["r"], "messages": [` + m + `]}` }
	withField := func(f string) string { return `{"rewards": ["r"], "messages": [` + user + `], ` + f + `}` }
	for row, want := range map[string]string{
		`{"messages": }`:               "not valid JSON",
		`{'prompt': 'a'}`:              "needs double quotes",
		`User Prompt,Reply`:            "end a table's name with .csv",
		`"text"`:                       "must be a JSON object",
		`{"messages": [` + user + `]}`: "needs rewards",
		`{"rewards": "r", "messages": [` + user + `]}`:        "list of names",
		`{"rewards": ["r", "r"], "messages": [` + user + `]}`: `"r" twice`,
		withField(`"rewards": ["s"]`):                         `key "rewards" appears twice`,
		goodRow[:len(goodRow)-2] + ",}":                       "not valid JSON",
		`{"rewards": ["r"], "text": "a"}`:                     "use dataset_type midtrain",
		withField(`"tools": [{"name": "add"}]`):               "tools must be a list of names",
		withField(`"tools": ["add", "add"]`):                  `"add" twice`,
		withField(`"docker": "--help"`):                       "name of an image",
		withField(`"docker": 3`):                              "name of an image",
		withField(`"docker_env": ["A"]`):                      "object of strings",
		withField(`"docker_env": {"A": 1}`):                   `"A" must be a string`,
		withField(`"docker_env": {"A=b": ""}`):                `it starts "A")`,
		withField(`"metadata": {"a": 1, "a": 2}`):             `key "a" appears twice`,
		withField(`"metadata": {"a": NaN}`):                   "no NaN or Infinity",
		withField(`"metadata": 3`):                            "metadata must be a JSON object",
		withMessage(``):                                       "needs messages",
		withMessage(`{"role": "human", "content": "a"}`):      `role "human"`,
		withMessage(`{"role": "user", "content": null}`):      "message 1 needs content",
		withMessage(`{"role": "tool", "content": "a"}`):       "does not follow the assistant's call",
		withMessage(`{"role": "assistant", "content": "a"}`):  "must not end with",

		withMessage(`{"role": "user", "content": [{"type": "image"}]}`): `"image"`,
	} {
		enter(t, map[string]string{"train.jsonl": goodRow + row + "\n" + goodRow})
		p, err := Load(".", Options{})
		wantProblems(t, err, want)
		wantProblems(t, err, "train.jsonl:2: ")
		wantEqual(t, p.Train.Len(), 2)
	}
}

func TestBadFilesAreNamed(t *testing.T) {
	for data, want := range map[string]string{
		"\n":                                    "train.jsonl: the file has no rows",
		"{\n\"rewards\": [\"r\"]\n}":            "train.jsonl:1: the row needs messages",
		"\x1f\x8b\x08\x00":                      "train.jsonl",
		goodRow + strings.Repeat("{x}\n", 1000): "train.jsonl:7 and 994 more)",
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

func all(t testing.TB, rows *Rows) []*Row {
	t.Helper()
	var list []*Row
	for row, err := range rows.All() {
		must(t, err)
		list = append(list, row)
	}
	return list
}

func countRows(t *testing.T, rows iter.Seq2[*Row, error]) (count int) {
	t.Helper()
	for _, err := range rows {
		must(t, err)
		count++
	}
	return count
}

func lineNumbers(t *testing.T, rows *Rows) []int {
	t.Helper()
	var numbers []int
	for _, row := range all(t, rows) {
		numbers = append(numbers, row.Line)
	}
	return numbers
}

func TestValSplitIsASeededPartition(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": numberedRows(40)})
	p := load(t, "data.val_split=0.25")
	wantEqual(t, p.Eval.Len(), 10)
	wantEqual(t, p.Notices, nil)
	wantEqual(t, slices.Sorted(slices.Values(append(lineNumbers(t, p.Train), lineNumbers(t, p.Eval)...))), lineNumbers(t, load(t).Train))
	wantEqual(t, all(t, load(t, "data.val_split=0.25").Eval), all(t, p.Eval))
	if slices.Equal(lineNumbers(t, load(t, "data.val_split=0.25", "trainer.seed=1").Eval), lineNumbers(t, p.Eval)) {
		t.Error("another seed held out the same rows")
	}
	wantEqual(t, load(t, "data.val_split=0.001").Eval.Len(), 1)
	wantEqual(t, load(t, "data.val_split=0.999").Train.Len(), 1)
	p = load(t, "data.val_split=0.25", "data.batch_size=31")
	wantEqual(t, p.Config.Data.BatchSize, 30)
	wantEqual(t, p.Notices, []string{"data.batch_size is lowered from 31 to 30, the number of rows to train on"})
	_, err := Load(".", Options{Overrides: []string{"data.val_split=0.25", "data.eval_file=train.jsonl"}})
	wantProblems(t, err, "keep one")
}

func TestHeldOutRowsThatAreTrainedOnGetANotice(t *testing.T) {
	enter(t, map[string]string{"eval.jsonl": numberedRows(2) + goodRow})
	wantEqual(t, load(t, "data.eval_file=eval.jsonl").Notices,
		[]string{"1 of 3 held-out rows repeat a training row (the first is eval.jsonl:3)"})
}

func TestSandboxAndToolFields(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": goodRow + `{"tools": ["add"], "docker": "local/x", "docker_env": {"A": "b\n", "C": null}, ` + goodRow[1:]})
	rows := all(t, load(t).Train)
	wantEqual(t, rows[0].Tools, nil)
	wantEqual(t, []any{rows[1].Tools, rows[1].Docker, rows[1].DockerEnv}, []any{[]string{"add"}, "local/x", map[string]string{"A": "b\n"}})
}

func TestMisspeltFieldGetsOneNotice(t *testing.T) {
	rows := `{"tool": "add", "tools": [], "topic": 1, ` + goodRow[1:] +
		strings.Repeat(`{"tool": ["add"], `+goodRow[1:], 2*chunkBytes/len(goodRow))
	enter(t, map[string]string{"train.jsonl": rows})
	wantEqual(t, load(t).Notices, []string{`train.jsonl:2: the field "tool" is not used: did you mean tools?`})
}

func TestMidtrainRowsAreRawText(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": `{"text": " $a $$\n", "metadata": {"a": 1}}` + "\n" + `{"text": "b", "metadata": "web"}`})
	p := load(t, "dataset_type=midtrain")
	wantEqual(t, []string{all(t, p.Train)[0].Text, all(t, p.Train)[1].Text}, []string{" $a $$\n", "b"})
	p = load(t, "dataset_type=midtrain", "data.val_split=0.5")
	wantEqual(t, []any{p.Train.Len(), p.Eval.Len(), p.Notices}, []any{1, 1, []string(nil)})

	enter(t, map[string]string{"train.jsonl": `{"text": ""}` + "\n" + goodRow})
	_, err := Load(".", Options{Overrides: []string{"dataset_type=midtrain"}})
	wantProblems(t, err, "train.jsonl:1: a midtrain row needs text that is not empty", "use dataset_type sft")
}

func TestLargeFileKeepsItsOrder(t *testing.T) {
	count := 3 * chunkBytes / len(goodRow)
	enter(t, map[string]string{"train.jsonl": numberedRows(count) + "{x}\n\xff\n1\n" + goodRow})
	p, err := Load(".", Options{})
	wantProblems(t, err,
		fmt.Sprint(count+1, ": not valid JSON"), fmt.Sprint(count+2, ": the text is not UTF-8"), fmt.Sprint(count+3, ": the row must be"))
	wantEqual(t, p.Train.Len(), count+1)
	for i, row := range all(t, p.Train)[:count] {
		wantEqual(t, []any{row.Line, row.Messages[0].Content}, []any{i + 1, fmt.Sprint(i, " 🙂")})
	}
}

func TestFaultThatVariesByRowDoesNotHideOthers(t *testing.T) {
	var rows strings.Builder
	for i := range 1000 {
		rows.WriteString(strings.Replace(goodRow, "user", fmt.Sprint("speaker", i), 1))
	}
	enter(t, map[string]string{"train.jsonl": rows.String() + "1\n"})
	_, err := Load(".", Options{})
	wantProblems(t, err, append(slices.Repeat([]string{"has the role"}, maxAlike), "and 990 more like that", "train.jsonl:1001: ")...)
}

// BenchmarkLoad reads 100,000 rows of about 700 bytes.
func BenchmarkLoad(b *testing.B) {
	question := strings.Repeat(`It costs $5 a day.\nAnd \"then\"? `, 15)
	for name, messages := range map[string]string{
		"plain":     `{"role": "system", "content": "Answer with a number."}, {"role": "user", "content": "` + question + `"}`,
		"templated": `{"role": "user", "content": "` + question + ` Is it $answer?"}`,
		"tool_calls": `{"role": "user", "content": "` + question + `"}, {"role": "assistant", "content": null, "tool_calls": [` + addCall +
			`]}, {"role": "tool", "tool_call_id": "call_1", "content": "3"}`,
	} {
		b.Run(name, func(b *testing.B) {
			const rows = 100_000
			row := `{"messages": [` + messages + `], "rewards": ["final_number"], "metadata": {"answer": "72"}}` + "\n"
			enter(b, map[string]string{"train.jsonl": strings.Repeat(row, rows)})
			b.SetBytes(int64(len(row) * rows))
			b.ReportAllocs()
			for b.Loop() {
				wantEqual(b, load(b).Train.Len(), rows)
			}
		})
	}
}
