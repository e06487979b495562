package chat

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
)

// ordinaryRows returns conversations of one system message and a question of about 300 characters.
func ordinaryRows(b *testing.B) [][]Message {
	words := strings.Fields(string(readFile(b, "../../docs/tokenizers.md")))
	system := Message{Role: "system", Content: strings.Join(words[:40], " ")}
	random := rand.New(rand.NewPCG(1, 2))
	rows := make([][]Message, 20_000) // too many for any cache of whole messages
	for i := range rows {
		question := fmt.Sprint(i)
		for len(question) < 300 {
			question += " " + words[random.IntN(len(words))]
		}
		rows[i] = []Message{system, {Role: "user", Content: question}}
	}
	return rows
}

// LOCKSTEP_BENCH_CHAT names a model folder to use in place of the small one.
func BenchmarkEncode(b *testing.B) {
	f := withFixtureTemplate(b, "thinking")
	if dir := os.Getenv("LOCKSTEP_BENCH_CHAT"); dir != "" {
		f = mustLoad(b, dir)
	}
	const tool = `{"type": "function", "function": {"name": "search", "description": "Finds pages about a subject.",
		"parameters": {"type": "object", "properties": {"query": {"type": "string"}, "limit": {"type": "integer"}},
		"required": ["query"], "additionalProperties": false}}}`
	rows := ordinaryRows(b)
	for _, c := range [][2]string{{"plain", "null"}, {"tools", "[" + tool + "," + tool + "," + tool + "]"}} {
		b.Run(c[0], func(b *testing.B) {
			b.ReportAllocs()
			o := Options{Tools: json.RawMessage(c[1])}
			for i := 0; b.Loop(); i++ {
				if _, err := f.Encode(rows[i%len(rows)], o); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
