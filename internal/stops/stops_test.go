package stops

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/model/tokenizer"
)

func TestStopStringsAgreeWithTheWholeText(t *testing.T) {
	tok, err := tokenizer.Load(fixture.LoadWithTokenizer(t, "qwen3").Model)
	if err != nil {
		t.Fatal(err)
	}
	random := rand.New(rand.NewPCG(1, 2))
	letters := []rune("ab \né漢🙂")
	for range 300 {
		text := make([]rune, 60)
		for i := range text {
			text[i] = letters[random.IntN(len(letters))]
		}
		stop := string(text[random.IntN(30):][:1+random.IntN(30)])
		// Ids that have no token give no text, so they can lie inside a stop.
		tokens := tok.Encode(string(text))
		tokens = slices.Insert(tokens, random.IntN(len(tokens)), slices.Repeat([]int32{1 << 20}, 40)...)
		stopped := Matcher(tok, []string{"", "never", stop})
		for n, want := 1, false; !want; n++ {
			want = strings.Contains(tok.Decode(tokens[:n]), stop)
			if stopped(tokens[:n]) != want {
				t.Fatalf("%q in %q: want %v", stop, tok.Decode(tokens[:n]), want)
			}
		}
	}
}
