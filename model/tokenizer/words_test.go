package tokenizer

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func pieces(split splitter, text string) (all []string) {
	split(text, func(piece string) { all = append(all, piece) })
	return all
}

func TestScannersMatchTheirPatterns(t *testing.T) {
	units := strings.Split("' ' s S ſ t T re rE ve m ll LL l d é 字 \U000105C0 \u0301 1 ٣ ½ Ⅷ \U00010D40 . 😀 \x00 \x1c", " ")
	units = append(units, " ", " ", " ", "\n", "\r", "\t", "\v", "\u0085", "\u00a0", "\u2028", "\u3000", "\u200b")
	units = append(units, "/", "É", "ǅ", "ʰ", "\U00010D50", "\U00010D70")
	for _, pattern := range []string{gpt2Words, qwenWords, llamaWords, o200kWords, singleDigits} {
		engine, err := newRegexpSplitter(pattern, keepAll)
		if err != nil {
			t.Fatal(err)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for range 20_000 {
			var text string
			for range 1 + random.IntN(10) {
				text += units[random.IntN(len(units))]
			}
			if got, want := pieces(scannerFor(pattern).split, text), pieces(engine, text); !slices.Equal(got, want) {
				t.Fatalf("%s\n got %+q\nwant %+q", pattern, got, want)
			}
		}
	}
}
