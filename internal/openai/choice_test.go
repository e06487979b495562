package openai

import (
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

// The tokenizer's Decode of all the tokens at once says what the deltas must add up to.
func TestDeltasAddUpToTheTextBeforeAStop(t *testing.T) {
	tokenizer := loadFormat(t, "").Tokenizer()
	alphabet := tokenizer.Encode("a\nb\né\n語\n🙂") // the last three in pieces, which get out of order below
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		stops := [][]string{nil, {"aab"}, {"é", "ba\n"}, {"\n\n", "a\n\nb"}, {"\ufffda"}}[random.IntN(5)]
		c := &choice{tokenizer: tokenizer, maxTokens: 1 + random.IntN(12), text: text{stops: stops}}
		var ids []int32
		var got delta
		for got.finish == "" {
			ids = append(ids, alphabet[random.IntN(len(alphabet))])
			stopped := c.add(ids[len(ids)-1], 0)
			d, _ := c.take()
			if !utf8.ValidString(d.text) || stopped != (d.finish == finishStop) {
				t.Fatalf("%v gave %+v", ids, d)
			}
			got = delta{text: got.text + d.text, tokens: append(got.tokens, d.tokens...), finish: d.finish}
		}
		want, finish := beforeStops(tokenizer.Decode(ids), stops)
		if got.text != want || got.finish != finish || (finish == finishLength && len(got.tokens) != len(ids)) {
			t.Fatalf("%v with stops %q gave %+v, want %+q and %s", ids, stops, got, want, finish)
		}
	}
}

func beforeStops(text string, stops []string) (before, finish string) {
	before, finish = text, finishLength
	for _, stop := range stops {
		if i := strings.Index(text, stop); i >= 0 && i < len(before) {
			before, finish = text[:i], finishStop
		}
	}
	return before, finish
}
