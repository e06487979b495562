package project

import (
	"bytes"
	"encoding/json"
	"hash/maphash"
	"strings"
	"testing"
	"unicode/utf8"

	"lockstep/internal/datafile"
)

func fuzzSchema(choice uint8) schema {
	c := Config{DatasetType: []string{RL, SFT, Distill, Midtrain, ""}[choice%5]}
	c.Data.Rewards = []string{"final_number"}
	if choice/5%2 == 1 {
		c.Data.Columns = map[string]string{"prompt": "in", "answer": "out.text", "metadata": "info", "text": "in"}
	}
	return schemaOf(c)
}

// FuzzRow checks that a record is refused or becomes a whole row, and that its spacing does not matter.
func FuzzRow(f *testing.F) {
	for _, seed := range []string{
		goodRow[:len(goodRow)-1],
		`{"prompt": "$a ${b} $$", "completion": 7, "system": "S", "metadata": {"a": [1e5, null]}, "variables": {"b": {"c": "'"}}}`,
		`{"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A", "weight": 0}], "docker_env": {"A": "b"}}`,
		`{"messages": [{"role": "assistant", "tool_calls": [{"id": null, "function": {"name": "f", "arguments": "{}"}}]}, {"role": "tool", "content": {}}]}`,
		`{"question": "[{'role': 'user', 'content': [{'type': 'text', 'text': '\\xe9'}]}]", "answer": "7", "tools": "a, b", "metadata": "{'a': None}"}`,
		`{"in": "Q", "out": {"text": [{"role": "assistant", "content": "A"}]}, "info": {"answer": "A"}, "text": "T", "docker": "d"}`,
	} {
		for choice := range uint8(10) {
			f.Add([]byte(seed), choice, false)
			f.Add([]byte(seed), choice, true)
		}
	}
	f.Fuzz(func(t *testing.T, text []byte, choice uint8, cells bool) {
		if text = bytes.TrimSpace(text); !utf8.Valid(text) || bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > 200 {
			return // the reader of files refuses bad text and deep nesting
		}
		parser := rowParser{schema: fuzzSchema(choice)}
		var row, spacedRow Row
		if len(parser.check(&row, datafile.Record{JSON: text, Cells: cells})) > 0 {
			return
		}
		if (len(row.Messages) == 0) == (row.Text == "") || row.Metadata != nil && !json.Valid(row.Metadata) {
			t.Fatalf("got the row %+v", row)
		}
		validated, err := parser.split.line(text)
		must(t, err)
		trusted, _ := splitObject(text)
		wantEqual(t, trusted, validated)
		var spaced bytes.Buffer
		must(t, json.Indent(&spaced, text, "\r", "\t"))
		if faults := parser.parse(&spacedRow, datafile.Record{JSON: spaced.Bytes(), Cells: cells}); len(faults) > 0 {
			t.Fatalf("with other spacing: %v", faults)
		}
		seed := maphash.MakeSeed()
		wantEqual(t, spacedRow.Digest(), row.Digest())
		wantEqual(t, []any{fingerprint(&spacedRow, seed), kindOf(&spacedRow, RL)}, []any{fingerprint(&row, seed), kindOf(&row, RL)})
	})
}

// FuzzVariables checks that templating changes nothing but placeholders and $$.
func FuzzVariables(f *testing.F) {
	f.Add("$a and ${a}s cost $$5, $x$ $", "a", `[1.0, "it's", {"b": null}]`, true)
	f.Add("$x$ ${x} $x $$x", "x", `"$x"`, false)
	f.Fuzz(func(t *testing.T, text, name, value string, declared bool) {
		if value = strings.TrimSpace(value); !strings.Contains(text, "$") || !utf8.ValidString(value) || validate([]byte(value)) != nil {
			return
		}
		got := variables{name: {value: json.RawMessage(value), declared: declared}}.expand(text)
		before, _, _ := strings.Cut(text, "$")
		named := strings.Contains(text, "$"+name) || strings.Contains(text, "${"+name+"}")
		if !named && got != text || !strings.HasPrefix(got, before) || utf8.ValidString(text) && !utf8.ValidString(got) {
			t.Fatalf("%q became %q", text, got)
		}
		if identifier(name) == name && name != "" {
			braced := variables{name: {value: json.RawMessage(value)}}.expand(before + "${" + name + "}")
			wantEqual(t, braced, before+pythonStr(json.RawMessage(value)))
		}
	})
}
