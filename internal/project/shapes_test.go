package project

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const (
	userTurn      = `{"role":"user","content":"Q"}`
	assistantTurn = `{"role":"assistant","content":"7"}`
	systemTurn    = `{"role":"system","content":"S"}`
)

// readOne loads a file of one row: a table if it does not start with a brace. Settings are overrides, with
// spaces between them.
func readOne(t *testing.T, data, settings string) (*Row, error) {
	t.Helper()
	name := "train.jsonl"
	if data[0] != '{' {
		name = "train.csv"
	}
	enter(t, map[string]string{name: data})
	p, err := Load(".", Options{Overrides: append(strings.Fields(settings), "data.train_file="+name)})
	defer func() { must(t, p.Close()) }()
	if err != nil {
		return nil, err
	}
	return p.Train.Row(0)
}

func wantMessages(t *testing.T, row *Row, turns ...string) {
	t.Helper()
	got, err := json.Marshal(row.Messages)
	must(t, err)
	wantEqual(t, string(got), "["+strings.Join(turns, ",")+"]")
}

func TestShapesOfAnSFTRow(t *testing.T) {
	for data, columns := range map[string]string{
		`{"prompt": "Q", "completion": "7", "answer": "a label", "messages": null}`: "",
		`{"prompt": [` + userTurn + `], "completion": [` + assistantTurn + `]}`:     "",
		`{"question": "Q", "answer": 7, "system": ""}`:                              "",
		`{"question": "$q", "answer": "7", "variables": {"q": "Q"}}`:                "",
		`{"messages": [` + userTurn + `], "completion": "7"}`:                       "",
		`{"prompt": "Q", "messages": [` + userTurn + `,` + assistantTurn + `]}`:     "",
		`{"conversations": [` + userTurn + `,` + assistantTurn + `]}`:               "",

		`{"conversations": [{"from": "human", "value": "Q", "weight": null}, {"value": "7", "from": "gpt"}]}`: "",
		`{"in": "Q", "out": {"text": "7"}, "prompt": "other", "question": "another", "completion": "8"}`:      "data.columns.prompt=in data.columns.answer=out.text",
		`{"answer": "Q", "question": "7"}`: "data.columns.question=answer data.columns.answer=question",

		"question,answer,tools\nQ,7,\n": "",
		"messages,tools\n\"[{'role': 'user', 'content': 'Q'}\n {'role': 'assistant', 'content': '7'}]\",['a' 'b']\n":       "",
		"id,messages\n1,\"[{'role': 'user', 'content': 'Q', 'name': None}, {'role': 'assistant', 'content': '\\x37'}]\"\n": "",
		"prompt,completion\n\"[" + strings.ReplaceAll(userTurn, `"`, `""`) + "]\",7\n":                                     "",
	} {
		row, err := readOne(t, data, "dataset_type=sft "+columns)
		if err != nil {
			t.Fatalf("%s: %v", data, err)
		}
		wantMessages(t, row, userTurn, assistantTurn)
	}
}

func TestSystemFieldOpensTheConversation(t *testing.T) {
	row, err := readOne(t, `{"system": "S", "prompt": "Q"}`, "dataset_type=distill teacher.path=a/b")
	must(t, err)
	wantMessages(t, row, systemTurn, userTurn)
}

func TestAnswerOfAnRLRowGoesToItsMetadata(t *testing.T) {
	for data, want := range map[string]string{
		`{"question": "Q", "answer": 7}`:                                       `{"answer":7}`,
		`{"question": "Q", "answer": ["7", "seven"], "metadata": {"a": 1}}`:    `{"a":1,"answer":["7", "seven"]}`,
		`{"prompt": "Q", "completion": [` + assistantTurn + `]}`:               `{"answer":"7"}`,
		`{"prompt": "Q", "completion": "so 7", "answer": "7"}`:                 `{"answer":"7"}`,
		`{"prompt": "Q", "completion": "so 7", "metadata": {"answer": 7}}`:     `{"answer": 7}`,
		`{"messages": [` + userTurn + `], "answer": "7"}`:                      `{"answer":"7"}`,
		`{"question": "Q", "answer": "7", "metadata": {"answer": null}}`:       `{"answer":"7"}`,
		`{"question": "Q", "answer": "7", "metadata": {"answer": 7}}`:          `{"answer": 7}`,
		`{"question": "Q", "answer": null}`:                                    "",
		"question,answer\nQ,\"[1, 2]\"\n":                                      `{"answer":"[1, 2]"}`,
		"question,metadata\nQ,\"{'a': True, 'b': \"\"it's None\"\", 'c': 1}\"": `{"a": true, "b": "it's None", "c": 1}`,
	} {
		row, err := readOne(t, data, "data.rewards=a,b")
		must(t, err)
		wantMessages(t, row, userTurn)
		wantEqual(t, []any{string(row.Metadata), row.Rewards}, []any{want, []string{"a", "b"}})
	}
	row, err := readOne(t, "question,answer,rewards\nIs it $answer?,7,\"c, d\"\n", "data.rewards=a")
	must(t, err)
	wantEqual(t, []any{row.Messages[0].Content, row.Rewards}, []any{"Is it $answer?", []string{"c", "d"}})
}

func TestAmbiguousRowsAreNamed(t *testing.T) {
	const sft, rl = "dataset_type=sft", "data.rewards=a"
	whole := `{"messages": [` + userTurn + `,` + assistantTurn + `], `
	deep := strings.Repeat("[", maxTextDepth+1) + strings.Repeat("]", maxTextDepth+1)
	for _, c := range []struct{ data, settings, want string }{
		{whole + `"prompt": "other"}`, sft, "train.jsonl:1: the row has both messages and prompt, which differ"},
		{whole + `"conversations": []}`, sft, "both messages and conversations"},
		{whole + `"completion": "8"}`, sft, "end with another reply"},
		{`{"prompt": "a", "question": "b"}`, rl, "choose with data.columns, like {prompt: prompt}"},
		{`{"prompt": "Q", "completion": ""}`, sft, "needs a completion or an answer"},
		{`{"conversations": [{"from": "human", "value": "Q", "weight": 0}, {"from": "gpt", "value": "7", "weight": 0.0}]}`, sft, "message 2 has weight 0"},
		{`{"prompt": true}`, rl, "prompt must be text"},
		{`{"prompt": "Q", "answer": 1, "metadata": {"answer": 2}}`, rl, "both answer and metadata.answer"},
		{`{"prompt": [` + systemTurn + `], "system": "T"}`, rl, "a system field and a system message"},
		{`{"prompt": "Q"}`, "", "for all rows in data.rewards"},
		{`{"prompt": "Q"}`, "dataset_type=midtrain", "use dataset_type sft"},
		{`{"instruction": "Q"}`, sft, `it has "instruction" (data.columns can name`},
		{`{"conversations": [{"from": "narrator", "value": "Q"}]}`, rl, `turn 1 of conversations is from "narrator"`},
		{`{"conversations": [{"from": "human", "role": "user"}]}`, rl, "keep one pair"},
		{`{"Input": "Q"}`, rl + " data.columns.prompt=input", `train.jsonl:1: data.columns.prompt names the column "input", which the row lacks: it has "Input"`},
		{`{"prompt": "Q"}`, rl + " data.columns.metadata=info", `train.jsonl: data.columns.metadata names the column "info", which no row has`},
		{`{"prompt": "Q"}`, rl + " data.columns.input=prompt", "command line: data.columns.input is not a field"},
		{`{"q": "Q"}`, rl + " data.columns.prompt=q data.columns.question=q", "keep one"},
		{"prompt,metadata\nQ,{a}\n", rl, "train.csv:2: the cell of metadata must hold JSON"},
		{"prompt,metadata\nQ,\"{'a': 1, 'a': 2}\"\n", rl, `"a" appears twice`},
		{"prompt,id\n\"[{'role': 'user', 'content': 'cut\",1\n", rl, "the cell of prompt must hold JSON"},
		{"prompt,metadata\nQ," + deep + "\n", rl, fmt.Sprint("limit of ", maxTextDepth)},
	} {
		_, err := readOne(t, c.data, c.settings)
		wantProblems(t, err, c.want)
	}
}

func TestNullsInPartsAndCallsAreAbsent(t *testing.T) {
	row, err := readOne(t, `{"messages": [{"role": "assistant", "content": [{"type": "text", "text": "a", "thinking": null}], `+
		`"tool_calls": [{"id": null, "function": {"name": "f", "strict": null, "arguments": {"x": null}}}]}]}`, "dataset_type=sft")
	must(t, err)
	wantMessages(t, row, `{"role":"assistant","content":[{"type":"text","text":"a"}],"tool_calls":[{"function":{"name":"f","arguments":{"x":null}}}]}`)
}

func TestAPartOfThePromptThatIsLeftOutGetsANotice(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": `{"prompt": "Add 1", "input": "", "context": "1", "choices": [], "system": "S"}
{"prompt": "Add", "input": "1 and 2", "options": null}
{"messages": [` + userTurn + `], "system": "S", "history": [["a", "b"]], "input": "again"}`})
	wantEqual(t, load(t, "data.rewards=a").Notices, []string{
		`train.jsonl:2: the field "input" is not used: if the model needs it, make it a part of the prompt`,
		`train.jsonl:3: the field "system" is not used: to start the conversation with it, set data.columns.system to system`,
		`train.jsonl:3: the field "history" is not used: if the model needs it, make it a part of the prompt`,
	})
}
