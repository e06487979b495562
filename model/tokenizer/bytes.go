package tokenizer

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Bytes returns what one token adds in the middle of a text. That may be part of a character, so it need not be
// valid UTF-8. An id that has no token gives nothing.
func (t *Tokenizer) Bytes(token int32) string {
	spelling := t.spelling[token]
	if b, ok := t.codec.(*byteLevel); ok {
		return b.model.letters.bytes(spelling)
	}
	alone := t.Decode([]int32{token})
	if !strings.ContainsRune(alone, utf8.RuneError) {
		// A decoder may strip the space that a text starts with, but not that of a second token.
		return strings.TrimPrefix(t.Decode([]int32{token, token}), alone)
	}
	if digits, ok := strings.CutPrefix(spelling, "<0x"); ok { // SentencePiece's spelling of one byte
		if value, err := strconv.ParseUint(strings.TrimSuffix(digits, ">"), 16, 8); err == nil {
			return string([]byte{byte(value)})
		}
	}
	return newAlphabet().bytes(spelling)
}
