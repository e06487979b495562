package main

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"golang.org/x/text/encoding/unicode"

	"lockstep/internal/project"
)

type exchange struct {
	Question string `parquet:"question"`
	Answer   string `parquet:"answer"`
}

func (e exchange) cells() []string { return []string{e.Question, e.Answer} }

func exchanges() []exchange {
	return []exchange{{"Zoë's \"one\", 🙂", "1"}, {"two\nlines", "a, b"}, {"three", "$3"}, {"four", "é"}, {"five", "5"}}
}

// eachExchange fills format with each question and answer, in quotes.
func eachExchange(format string) string {
	var text strings.Builder
	for _, e := range exchanges() {
		fmt.Fprintf(&text, format+"\n", e.Question, e.Answer)
	}
	return text.String()
}

const cleanExchange = `{"messages": [{"role": "user", "content": %q}, {"role": "assistant", "content": %q}]}`

// A saved is the exchanges in a file.
type saved struct {
	file, content string
	overrides     []string
	trained       bool // the others are compared by their rows' digests, which is quicker
}

func savedVariants(t *testing.T) []saved {
	clean := eachExchange(cleanExchange)
	list := "[" + strings.ReplaceAll(strings.TrimSpace(clean), "\n", ",") + "]"
	var indented, table bytes.Buffer
	check(t, json.Indent(&indented, []byte(list), "", "  "))
	check(t, parquet.Write(&table, exchanges()))
	inOneCell := func(e exchange) []string {
		return []string{fmt.Sprintf(`[{"role": "user", "content": %q}, {"role": "assistant", "content": %q}]`, e.Question, e.Answer)}
	}
	return []saved{
		{file: "bom.jsonl", content: "\uFEFF" + clean},
		{file: "crlf.jsonl", content: strings.ReplaceAll(clean, "\n", "\r\n")},
		{file: "utf16.jsonl", content: inUTF16(t, strings.ReplaceAll(clean, "\n", "\r\n")), trained: true},
		{file: "blank.jsonl", content: "\n" + strings.ReplaceAll(clean, "\n", "\n \n")},
		{file: "unended.jsonl", content: strings.TrimSpace(clean)},
		{file: "nulls.jsonl", content: strings.NewReplacer(`"}`, `", "tool_calls": null}`, `]}`, `], "tools": null, "prompt": null}`).Replace(clean)},
		{file: "long.jsonl", content: `{"notes": "` + strings.Repeat("x", 3<<20) + `", ` + clean[1:]},
		{file: "list.json", content: list},
		{file: "indented.json.gz", content: gzipped(t, indented.String()), trained: true},
		{file: "lines.jsonl.gz", content: gzipped(t, clean)},
		{file: "table.parquet", content: table.String(), trained: true},
		{file: "cells.csv", content: asCSV(t, []string{"messages"}, inOneCell)},
		{
			file: "mapped.csv", content: asCSV(t, []string{"in", "out"}, exchange.cells),
			overrides: []string{"data.columns.prompt=in", "data.columns.completion=out"}, trained: true,
		},
		{file: "prompts.jsonl", content: eachExchange(`{"prompt": %q, "completion": %q}`)},
		{file: "trl.jsonl", content: eachExchange(`{"prompt": [{"content": %q, "role": "user"}], "completion": [{"content": %q, "role": "assistant"}]}`), trained: true},
		{file: "sharegpt.jsonl", content: eachExchange(`{"conversations": [{"from": "human", "value": %q}, {"from": "gpt", "value": %q}]}`)},
	}
}

func inUTF16(t *testing.T, text string) string {
	encoded, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	check(t, err)
	return encoded
}

func gzipped(t *testing.T, text string) string {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write([]byte(text))
	check(t, err)
	check(t, writer.Close())
	return packed.String()
}

// asCSV ends lines as Excel does.
func asCSV(t *testing.T, header []string, cells func(exchange) []string) string {
	rows := [][]string{header}
	for _, e := range exchanges() {
		rows = append(rows, cells(e))
	}
	var text strings.Builder
	writer := csv.NewWriter(&text)
	writer.UseCRLF = true
	check(t, writer.WriteAll(rows))
	return text.String()
}

func (w *workspace) rowDigests(overrides []string) (digests [][32]byte) {
	w.t.Helper()
	p, err := project.Load(w.dir, project.Options{Overrides: overrides})
	check(w.t, err)
	for row, err := range p.Rows() {
		check(w.t, err)
		digests = append(digests, row.Digest())
	}
	check(w.t, p.Close())
	return digests
}

// trainOn returns the adapter that the file trains.
func (w *workspace) trainOn(s saved, settings ...string) string {
	w.t.Helper()
	w.write(s.file, s.content)
	folder := "from-" + s.file
	w.succeed(slices.Concat([]string{"run", "--output", folder, "data.train_file=" + s.file}, settings, s.overrides)...)
	return w.read(folder + adapterFile)
}

func TestDataTrainsTheSameHoweverItWasSaved(t *testing.T) {
	w := newWorkspace(t)
	settings := []string{"dataset_type=sft", "data.val_split=0.2"}
	adapter := w.trainOn(saved{file: "train.jsonl", content: eachExchange(cleanExchange)}, settings...)
	digests := w.rowDigests(settings)
	for _, s := range savedVariants(t) {
		w.write(s.file, s.content)
		if !slices.Equal(w.rowDigests(slices.Concat(settings, s.overrides, []string{"data.train_file=" + s.file})), digests) {
			t.Errorf("%s has other rows than the clean file", s.file)
		}
		if s.trained && w.trainOn(s, settings...) != adapter {
			t.Errorf("%s trains another adapter than the clean file", s.file)
		}
	}
	if w.trainOn(saved{file: "other.jsonl", content: eachExchange(`{"prompt": %[2]q, "completion": %[1]q}`)}, settings...) == adapter {
		t.Error("other rows train the same adapter")
	}
}

func TestAnswerColumnReachesRewards(t *testing.T) {
	w := newWorkspace(t)
	w.write("rewards.py", `from rnow.core import RewardArgs, reward

@reward
def near(args: RewardArgs, messages: list) -> float:
    return 1 / (1 + abs(len(messages[-1]["content"]) - len(args.metadata["answer"])))
`)
	clean := saved{file: "train.jsonl", content: eachExchange(`{"messages": [{"role": "user", "content": %q}], "rewards": ["near"], "metadata": {"answer": %q}}`)}
	table := saved{file: "train.csv", content: asCSV(t, []string{"question", "answer"}, exchange.cells)}
	other := saved{file: "other.jsonl", content: strings.ReplaceAll(clean.content, `"answer": "`, `"answer": "a much longer answer `)}
	adapter := w.trainOn(clean)
	if w.trainOn(table, "data.rewards=near") != adapter || w.trainOn(other) == adapter {
		t.Error("the adapter does not follow the answers alone")
	}
}
