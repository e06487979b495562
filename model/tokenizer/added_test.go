package tokenizer

import (
	"fmt"
	"strings"
	"testing"
)

func TestAddedTokensHaveLimitsAboveThoseOfSpeechModels(t *testing.T) {
	for _, c := range []struct {
		count         int
		pattern, want string
	}{
		{200_000, "<|bicodec_semantic_%d|>", "<nil>"},
		{1, "%d" + strings.Repeat("a", maxAddedTokenBytes), "limit of 1024 bytes"},
		{3000, "%d" + strings.Repeat("a", 1000), "limit of 2 MiB"},
	} {
		tokens := make([]addedToken, c.count)
		for i := range tokens {
			tokens[i].Content = fmt.Sprintf(c.pattern, i)
		}
		if got := fmt.Sprint(checkAddedTokens(tokens)); !strings.Contains(got, c.want) {
			t.Errorf("%d tokens: got %s, want %s", c.count, got, c.want)
		}
	}
}
