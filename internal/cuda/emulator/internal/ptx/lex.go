package ptx

import (
	"fmt"
	"strconv"
	"strings"
)

// failure is what the parser and the translator panic with, and Translate returns.
type failure struct{ error }

func failAt(line int, format string, args ...any) {
	panic(failure{fmt.Errorf("PTX line %d: %s", line, fmt.Sprintf(format, args...))})
}

// lexer yields words (names, numbers, directives and dotted opcodes), strings and single punctuation marks.
type lexer struct {
	rest  string
	token string // empty at the end
	line  int    // of token
}

func newLexer(source string) *lexer {
	l := &lexer{rest: source, line: 1}
	l.scan()
	return l
}

func (l *lexer) scan() {
	l.skipSpace()
	size := wordLength(l.rest)
	switch {
	case strings.HasPrefix(l.rest, `"`):
		size = strings.IndexByte(l.rest[1:], '"') + 2
	case size == 0:
		size = min(1, len(l.rest))
	}
	l.token, l.rest = l.rest[:size], l.rest[size:]
}

func (l *lexer) skipSpace() {
	for l.rest != "" {
		skipped := l.rest[:1]
		switch {
		case strings.HasPrefix(l.rest, "//"):
			skipped, _, _ = strings.Cut(l.rest, "\n")
		case strings.HasPrefix(l.rest, "/*"):
			comment, _, _ := strings.Cut(l.rest, "*/")
			skipped = l.rest[:min(len(comment)+2, len(l.rest))]
		case l.rest[0] > ' ':
			return
		}
		l.line += strings.Count(skipped, "\n")
		l.rest = l.rest[len(skipped):]
	}
}

func wordLength(text string) int {
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch {
		case c >= 'a' && c <= 'z', c >= 'A' && c <= 'Z', c >= '0' && c <= '9':
		case c == '_', c == '$', c == '%', c == '.':
		case strings.HasPrefix(text[i:], "::"):
			i++
		default:
			return i
		}
	}
	return len(text)
}

func (l *lexer) next() string {
	token := l.token
	if token == "" {
		failAt(l.line, "unexpected end of file")
	}
	l.scan()
	return token
}

func (l *lexer) accept(token string) bool {
	if l.token != token {
		return false
	}
	l.scan()
	return true
}

func (l *lexer) expect(token string) {
	if !l.accept(token) {
		failAt(l.line, "expected %q and found %q", token, l.token)
	}
}

func (l *lexer) integer() int {
	line := l.line
	text := l.signedWord()
	bits, ok := literalBits(text)
	if !ok {
		failAt(line, "expected a number and found %q", text)
	}
	return int(bits)
}

// count reads a size or an alignment.
func (l *lexer) count(limit int) int {
	line, n := l.line, l.integer()
	if n < 0 || n > limit {
		failAt(line, "expected a number from 0 to %d and found %d", limit, n)
	}
	return n
}

func (l *lexer) signedWord() string {
	if l.accept("-") {
		return "-" + l.next()
	}
	return l.next()
}

// skipLine passes a directive that has no semicolon.
func (l *lexer) skipLine() {
	for line := l.line; l.token != "" && l.line == line; {
		l.scan()
	}
}

func (l *lexer) skipPast(token string) {
	for !l.accept(token) {
		l.next()
	}
}

// literalBits returns an integer in two's complement, or the bits of a float written as 0f... or 0d....
func literalBits(text string) (uint64, bool) {
	if floatLiteralBits(text) != 0 {
		bits, err := strconv.ParseUint(text[2:], 16, 64)
		return bits, err == nil
	}
	digits, negative := strings.CutPrefix(strings.TrimSuffix(text, "U"), "-")
	bits, err := strconv.ParseUint(digits, 0, 64)
	if negative {
		bits = -bits
	}
	return bits, err == nil
}

// floatLiteralBits returns the width of a floating-point literal, or 0 for anything else.
func floatLiteralBits(text string) int {
	switch strings.ToLower(text[:min(2, len(text))]) {
	case "0f":
		return 32
	case "0d":
		return 64
	}
	return 0
}
