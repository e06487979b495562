package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// The patterns that nearly every tokenizer splits by. They are scanned by hand, which is many times faster than
// the regular expression engine, and tested against it.
const (
	gpt2Words = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

	beforeDigits = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|`
	afterDigits  = `| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwenWords    = beforeDigits + `\p{N}` + afterDigits
	llamaWords   = beforeDigits + `\p{N}{1,3}` + afterDigits

	singleDigits = `\p{N}`
)

// A scanner returns the length of the first piece of a non-empty text.
type scanner func(text string) int

// scannerFor returns the scanner that yields a pattern's matches and the gaps between them, or nil.
func scannerFor(pattern string) scanner {
	switch pattern {
	case gpt2Words:
		return scanGPT2
	case qwenWords:
		return func(text string) int { return scanQwen(text, 1) }
	case llamaWords:
		return func(text string) int { return scanQwen(text, 3) }
	case o200kWords:
		return scanO200k
	case singleDigits:
		return scanDigit
	}
	return nil
}

func (scan scanner) split(text string, emit func(string)) {
	for text != "" {
		length := scan(text)
		emit(text[:length])
		text = text[length:]
	}
}

func scanGPT2(text string) int {
	if length := contraction(text, func(a, b string) bool { return a == b }); length > 0 {
		return length
	}
	start := leadingBlank(text)
	if kind, _ := firstClass(text[start:]); kind&(letter|number|other) != 0 {
		return runEnd(text, start, kind)
	}
	return spaceBeforeWord(text, runEnd(text, 0, space))
}

func scanQwen(text string, maxDigits int) int {
	if length := contraction(text, strings.EqualFold); length > 0 {
		return length
	}
	kind, size := firstClass(text)
	if kind == number {
		return numberEnd(text, maxDigits)
	}
	if end := runEnd(text, size, letter); kind == letter || (end > size && text[0] != '\r' && text[0] != '\n') {
		return end
	}
	return scanNoWord(text, "\r\n")
}

// scanNoWord takes symbols, with any of the trailing characters after them, or else white space.
func scanNoWord(text, trailing string) int {
	start := leadingBlank(text)
	if end := runEnd(text, start, other); end > start {
		return len(text) - len(strings.TrimLeft(text[end:], trailing))
	}
	end := runEnd(text, 0, space)
	if lastBreak := strings.LastIndexAny(text[:end], "\r\n"); lastBreak >= 0 {
		return lastBreak + 1
	}
	return spaceBeforeWord(text, end)
}

func scanDigit(text string) int {
	if kind, size := firstClass(text); kind == number {
		return size
	}
	return runEnd(text, 0, letter|space|other)
}

// contraction returns the length of an English contraction's ending at the start of text, or 0.
func contraction(text string, equal func(a, b string) bool) int {
	if text[0] != '\'' {
		return 0
	}
	for _, ending := range []string{"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"} {
		end := 0
		for range len(ending) {
			_, size := utf8.DecodeRuneInString(text[end:])
			end += size
		}
		if equal(text[:end], ending) {
			return end
		}
	}
	return 0
}

func leadingBlank(text string) int {
	if text[0] == ' ' {
		return 1
	}
	return 0
}

// spaceBeforeWord leaves the last character of the white space in text[:end] to the word that follows, if any does.
func spaceBeforeWord(text string, end int) int {
	if _, size := utf8.DecodeLastRuneInString(text[:end]); end < len(text) && size < end {
		return end - size
	}
	return end
}

func numberEnd(text string, maxDigits int) int {
	end := 0
	for range maxDigits {
		if kind, size := firstClass(text[end:]); kind == number {
			end += size
		}
	}
	return end
}

// class is a set of kinds of character.
type class uint8

const (
	letter class = 1 << iota
	number
	space
	other
)

// runEnd returns where the run of such characters from start ends.
func runEnd(text string, start int, kinds class) int {
	for start < len(text) {
		kind, size := asciiClasses[text[start]], 1
		if kind == 0 {
			kind, size = firstClass(text[start:])
		}
		if kind&kinds == 0 {
			break
		}
		start += size
	}
	return start
}

// firstClass returns the class and size of the first character. Both are 0 if there is none.
func firstClass(text string) (class, int) {
	if text == "" {
		return 0, 0
	}
	if kind := asciiClasses[text[0]]; kind != 0 {
		return kind, 1
	}
	r, size := utf8.DecodeRuneInString(text)
	return classOf(r), size
}

// asciiClasses is 0 for the bytes of longer characters.
var asciiClasses = func() (classes [256]class) {
	for r := range rune(utf8.RuneSelf) {
		classes[r] = classOf(r)
	}
	return classes
}()

func classOf(r rune) class {
	switch {
	case unicode.IsLetter(r) || newLetters.contains(r):
		return letter
	case unicode.IsNumber(r) || newNumbers.contains(r):
		return number
	case unicode.IsSpace(r):
		return space
	}
	return other
}
