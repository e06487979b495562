package tokenizer

import (
	"strings"
	"testing"
)

// joinBytes encodes text, and puts it together again a token at a time.
func joinBytes(t *Tokenizer, text string) string {
	var joined strings.Builder
	for _, token := range t.Encode(text) {
		joined.WriteString(t.Bytes(token))
	}
	return joined.String()
}

func TestBytesKeepsPartsOfCharacters(t *testing.T) {
	const text = " one é 語 🙂\x00\n"
	for _, family := range []string{"gpt2", "llama", "qwen"} {
		tokenizer := mustLoad(t, "testdata/"+family)
		if got := joinBytes(tokenizer, text); got != text {
			t.Errorf("%s gave %+q", family, got)
		}
		if got := tokenizer.Bytes(1 << 30); got != "" {
			t.Errorf("%s spells an id without a token %+q", family, got)
		}
	}
}
