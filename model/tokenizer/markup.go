package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// isMarkup reports whether a token gives a conversation its structure. Tags like <think> do, although they are
// not marked as special. Added words and runs of white space do not.
func (t *addedToken) isMarkup() bool {
	between := func(first, last string) bool {
		return strings.HasPrefix(t.Content, first) && strings.HasSuffix(t.Content, last)
	}
	return t.Special || between("<", ">") || between("[", "]")
}

// SplitMarkup cuts text inside every control token, and every added token like <think>, that it spells.
// Encoded one by one, the pieces give the text without those tokens. Other text stays in one piece.
func (t *Tokenizer) SplitMarkup(text string) []string {
	var pieces []string
	done := 0
	for i := t.markup.skip(text, 0); i < len(text); i = t.markup.skip(text, i+1) {
		if token, _ := t.markup.longestPrefix(text[i:]); token != nil {
			_, size := utf8.DecodeRuneInString(text[i:])
			pieces = append(pieces, text[done:i+size])
			done = i + size
		}
	}
	return append(pieces, text[done:])
}
