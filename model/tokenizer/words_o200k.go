package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// o200kWords is the pattern of gpt-oss. It also cuts where a capital follows a small letter.
const (
	o200kWords = o200kLead + o200kUpper + `*` + o200kLower + `+` + o200kEnding + `|` +
		o200kLead + o200kUpper + `+` + o200kLower + `*` + o200kEnding +
		`|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`

	o200kLead   = `[^\r\n\p{L}\p{N}]?`
	o200kUpper  = `[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`
	o200kLower  = `[\p{Ll}\p{Lm}\p{Lo}\p{M}]`
	o200kEnding = `(?i:'s|'t|'re|'ve|'m|'ll|'d)?`
)

func scanO200k(text string) int {
	kind, size := firstClass(text)
	if kind == number {
		return numberEnd(text, 3)
	}
	lead := 0
	if kind != letter && text[0] != '\r' && text[0] != '\n' {
		lead = size
	}
	end := casedWordEnd(text, lead)
	if end == 0 {
		return scanNoWord(text, "\r\n/")
	}
	if end < len(text) {
		end += contraction(text[end:], strings.EqualFold)
	}
	return end
}

// casedWordEnd returns the end of the capitals and then small letters that follow the lead, or 0 if there are none.
func casedWordEnd(text string, lead int) int {
	capitals := len(text) - len(strings.TrimLeftFunc(text[lead:], mayBeUpper))
	if end := len(text) - len(strings.TrimLeftFunc(text[capitals:], mayBeLower)); end > capitals {
		return end
	}
	// The pattern prefers a word that ends in what may be a small letter. The lead can be that, if it is a mark.
	if last := strings.LastIndexFunc(text[:capitals], mayBeLower); last >= 0 {
		_, size := utf8.DecodeRuneInString(text[last:])
		return last + size
	}
	if capitals > lead {
		return capitals
	}
	return 0
}

// Letters without case, and marks, may be either.

func mayBeUpper(r rune) bool {
	if r < utf8.RuneSelf {
		return 'A' <= r && r <= 'Z'
	}
	return unicode.In(withKnownClass(r), unicode.Lu, unicode.Lt, unicode.Lm, unicode.Lo, unicode.M)
}

func mayBeLower(r rune) bool {
	if r < utf8.RuneSelf {
		return 'a' <= r && r <= 'z'
	}
	return unicode.In(withKnownClass(r), unicode.Ll, unicode.Lm, unicode.Lo, unicode.M)
}
