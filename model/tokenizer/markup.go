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

// EncodeOrdinary returns the tokens that text would have if there were no control tokens, as tiktoken's
// encode_ordinary does. The Rust library cannot do that, and is given SplitMarkup's pieces.
func (t *Tokenizer) EncodeOrdinary(text string) (tokens []int32) {
	if b, ok := t.codec.(*byteLevel); ok && text != "" {
		return b.encodeOrdinary(repairUTF8(text))
	}
	for _, piece := range t.SplitMarkup(text) {
		tokens = append(tokens, t.Encode(piece)...)
	}
	return tokens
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
