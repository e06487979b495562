package stops

import (
	"slices"
	"strings"

	"lockstep/model/tokenizer"
)

// cutBytes is the most text that the rest of a character gives when a tail starts inside it: three U+FFFD.
const cutBytes = 9

// Matcher returns a function that reports whether the last token of a completion completes one of the
// stops. It is meant to be asked after every token, and reads only as far back as a stop can reach.
func Matcher(t *tokenizer.Tokenizer, stops []string) func(tokens []int32) bool {
	stops = slices.DeleteFunc(slices.Clone(stops), func(stop string) bool { return stop == "" })
	longest := 0
	for _, stop := range stops {
		longest = max(longest, len(stop))
	}
	return func(tokens []int32) bool {
		if len(stops) == 0 || len(tokens) == 0 {
			return false
		}
		tail := textTail(t, tokens, longest+len(t.Decode(tokens[len(tokens)-1:])))
		return slices.ContainsFunc(stops, func(stop string) bool { return strings.Contains(tail, stop) })
	}
}

// textTail returns at least the last so many bytes of the tokens' text, or all of it.
func textTail(t *tokenizer.Tokenizer, tokens []int32, bytes int) string {
	for count := 8; count < len(tokens); count *= 2 {
		if text := t.Decode(tokens[len(tokens)-count:]); len(text) >= bytes+cutBytes {
			return text[cutBytes:]
		}
	}
	return t.Decode(tokens)
}
