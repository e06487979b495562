package project

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strings"
	"testing"
)

func TestDrawIsTheStartOfAPermutation(t *testing.T) {
	for seed := range uint64(20) {
		var want []int
		for number, rank := range rand.New(rand.NewPCG(seed, 0x73706c6974)).Perm(50) {
			if rank < 7 {
				want = append(want, number)
			}
		}
		wantEqual(t, draw(7, 50, seed), want)
	}
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// There are enough rows for the index to reach the disk, and too many kinds to keep.
func TestManyRowsStayOnDisk(t *testing.T) {
	const count = 40_000
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, `{"prompt": "%d", "rewards": ["r%d"]}`+"\n", i%(count/2), i)
	}
	enter(t, map[string]string{"train.jsonl": text.String()})
	text.Reset()
	before := liveBytes()
	p := load(t, "data.val_split=0.1")
	if held := liveBytes() - before; held > 2<<20 {
		t.Errorf("the project holds %d bytes", held)
	}
	wantEqual(t, countRows(t, p.Kinds()), count)
	trained := map[string]bool{}
	for i, row := range all(t, p.Train) {
		trained[row.Messages[0].Content] = true
		if i%1000 == 0 {
			alone, err := p.Train.Row(i)
			must(t, err)
			wantEqual(t, []any{alone, alone.Rewards[0]}, []any{row, fmt.Sprint("r", row.Line-1)})
		}
	}
	var leaked []string
	for _, row := range all(t, p.Eval) {
		if trained[row.Messages[0].Content] {
			leaked = append(leaked, row.Position())
		}
	}
	wantEqual(t, p.Notices, []string{fmt.Sprintf("%d of 4000 held-out rows repeat a training row (the first is %s)", len(leaked), leaked[0])})
	must(t, p.Close())
}

func TestKindsAreTheFirstRowsThatDiffer(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": `{"prompt": "a", "answer": 1}
{"prompt": "b", "answer": 2}
{"prompt": "c", "answer": "no number"}
{"prompt": "d", "answer": 4, "tools": []}
{"prompt": "e", "answer": 5, "docker_env": {"A": "b"}}
{"prompt": "f"}`})
	var lines []int
	for row, err := range load(t, "data.rewards=final_number").Kinds() {
		must(t, err)
		lines = append(lines, row.Line)
	}
	wantEqual(t, lines, []int{1, 3, 4, 5})
}

func TestRowOfAChangedFileIsAnError(t *testing.T) {
	enter(t, nil)
	p := load(t)
	must(t, os.WriteFile("train.jsonl", []byte(strings.Replace(goodRow, "llo", "LLO", 1)), 0o666))
	_, err := p.Train.Row(0)
	wantProblems(t, err, "train.jsonl: the file changed")
	var last error
	for _, err := range p.Rows() {
		last = err
	}
	wantProblems(t, last, "train.jsonl: the file changed")
}

func digestOf(t *testing.T, data string) string {
	t.Helper()
	row, err := readOne(t, data, "data.rewards=r")
	must(t, err)
	return fmt.Sprintf("%x", row.Digest())
}

func TestDigestFollowsTheMeaning(t *testing.T) {
	want := digestOf(t, `{"prompt": "é", "metadata": {"a": [1e-5, {"b": true}], "answer": "7"}}`)
	wantEqual(t, digestOf(t, `{"messages": [{"content": "\u00e9", "role": "user"}], "rewards": ["r"], "variables": {}, "id": 1,
		"metadata": {"answer": "\u0037", "z": null, "a": [0.00001 , {"b":true}]}}`), want)
	seen := map[string]bool{want: true}
	for _, rest := range []string{
		`"id": 1`, `"answer": 7`, `"answer": "7"`, `"answer": [7]`, `"variables": {"answer": 7}`, `"rewards": ["s"]`, `"tools": []`,
		`"tools": ["r"]`, `"docker": "r"`, `"docker_env": {"a": "b"}`, `"docker_env": {"ab": ""}`, `"system": "S"`,
	} {
		seen[digestOf(t, `{"prompt": "é", `+rest+`}`)] = true
	}
	seen[digestOf(t, `{"prompt": [{"role": "user", "content": "é", "name": "n"}]}`)] = true
	wantEqual(t, len(seen), 14)
}

// Runs on disk hold hashes of these digests, and could not be resumed if the encoding changed.
func TestDigestStaysTheSame(t *testing.T) {
	wantEqual(t, digestOf(t, `{"prompt": [{"role": "user", "content": [{"type": "text", "text": "é"}], "name": "n"}], "tools": ["t"], `+
		`"metadata": {"a": [1.5, null, {"b": "c"}]}, "variables": {"v": false}, "docker": "d", "docker_env": {"E": "f"}}`),
		"076eb08b7c9b350292ef6eb811e274c326d69534fd30c3ff71f66becb3ec0cf3")
}
