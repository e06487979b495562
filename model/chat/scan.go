package chat

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

type pieceKind int

const (
	textPiece pieceKind = iota
	expressionPiece
	statementPiece
)

// piece is literal text, or a tag as a list of words: names, numbers, operators and string literals.
type piece struct {
	kind  pieceKind
	line  int
	text  string
	words []string
}

var (
	tagOpening = regexp.MustCompile(`\{[{%#]`)
	tagClosing = regexp.MustCompile(`^([-+]?)(\}\}|%\})`)
	commentEnd = regexp.MustCompile(`([-+]?)#\}`)
	rawEnd     = regexp.MustCompile(`\{%[-+]?\s*endraw\b`)
	nextWord   = regexp.MustCompile(
		`^(?s:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\d+\.\d+(?:[eE][-+]?\d+)?|\w+|[=!<>]=|\*\*|//|.)`)
)

// scanner cuts a template into pieces and removes white space as Jinja does with trim_blocks and
// lstrip_blocks, which Transformers sets.
type scanner struct {
	rest        string
	line        int
	atLineStart bool
	inRaw       bool
	pieces      []piece
}

func scan(source string) ([]piece, error) {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	s := scanner{rest: strings.TrimSuffix(source, "\n"), line: 1, atLineStart: true}
	for {
		kind, found := s.readText()
		if !found {
			return s.pieces, nil
		}
		line := s.line
		if err := s.readTag(kind); err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func (s *scanner) take(n int) string {
	taken := s.rest[:n]
	s.rest = s.rest[n:]
	s.line += strings.Count(taken, "\n")
	if n > 0 {
		s.atLineStart = taken[n-1] == '\n'
	}
	return taken
}

func (s *scanner) skipSpace() {
	s.take(len(s.rest) - len(strings.TrimLeftFunc(s.rest, isPythonSpace)))
}

// readText reads through the next tag's opening, and returns the second character of that.
func (s *scanner) readText() (kind string, found bool) {
	start := len(s.rest)
	end := tagOpening
	if s.inRaw {
		end = rawEnd
	}
	if match := end.FindStringIndex(s.rest); match != nil {
		start = match[0]
	}
	line, atLineStart := s.line, s.atLineStart
	text := s.take(start)
	if s.rest != "" {
		kind = s.take(len("{%"))[1:]
		switch {
		case strings.HasPrefix(s.rest, "-"):
			s.take(1)
			text = strings.TrimRightFunc(text, isPythonSpace)
		case strings.HasPrefix(s.rest, "+"):
			s.take(1)
		case kind != "{":
			text = withoutIndent(text, atLineStart)
		}
	}
	if text != "" {
		s.pieces = append(s.pieces, piece{kind: textPiece, line: line, text: text})
	}
	return kind, kind != ""
}

// withoutIndent removes the text's last line if that is a whole line's indentation.
func withoutIndent(text string, atLineStart bool) string {
	start := strings.LastIndexByte(text, '\n') + 1
	if (start > 0 || atLineStart) && strings.TrimFunc(text[start:], isPythonSpace) == "" {
		return text[:start]
	}
	return text
}

func (s *scanner) readTag(kind string) error {
	if kind == "#" {
		end := commentEnd.FindStringSubmatchIndex(s.rest)
		if end == nil {
			return errors.New("a comment is not closed")
		}
		s.trimAfterTag(s.take(end[1])[end[2]:end[3]], true)
		return nil
	}
	tag := piece{kind: expressionPiece, line: s.line}
	if kind == "%" {
		tag.kind = statementPiece
	}
	words, sign, err := s.readWords()
	if err != nil {
		return err
	}
	tag.words = words
	keyword := ""
	if tag.kind == statementPiece {
		keyword = words[0]
	}
	s.inRaw = keyword == "raw"
	s.trimAfterTag(sign, tag.kind == statementPiece && !s.inRaw)
	if keyword != "raw" && keyword != "endraw" {
		s.pieces = append(s.pieces, tag)
	}
	return nil
}

// readWords reads through a tag's closing, and returns the words and the closing's sign.
func (s *scanner) readWords() (words []string, sign string, err error) {
	depth := 0
	for s.skipSpace(); s.rest != ""; s.skipSpace() {
		if closing := tagClosing.FindStringSubmatch(s.rest); closing != nil && depth == 0 {
			s.take(len(closing[0]))
			if len(words) == 0 {
				return nil, "", errors.New("a tag is empty")
			}
			return words, closing[1], nil
		}
		word := s.take(len(nextWord.FindString(s.rest)))
		depth += nesting(word)
		words = append(words, word)
	}
	return nil, "", errors.New("a tag, or a bracket in it, is not closed")
}

func (s *scanner) trimAfterTag(sign string, isBlock bool) {
	if sign == "-" {
		s.skipSpace()
	} else if sign == "" && isBlock && strings.HasPrefix(s.rest, "\n") {
		s.take(1)
	}
}

// nesting is 1 for an opening bracket, -1 for a closing one and 0 for any other word.
func nesting(word string) int {
	switch word {
	case "(", "[", "{":
		return 1
	case ")", "]", "}":
		return -1
	}
	return 0
}

func isStringLiteral(word string) bool {
	return len(word) >= 2 && (word[0] == '"' || word[0] == '\'')
}

// unquote reads a Python string literal, in which an unknown escape stays as it is.
func unquote(literal string) string {
	var text strings.Builder
	for rest := literal[1 : len(literal)-1]; rest != ""; {
		plain, escape, found := strings.Cut(rest, `\`)
		text.WriteString(plain)
		if !found {
			break
		}
		value, _, tail, err := strconv.UnquoteChar(`\`+escape, escape[0])
		switch {
		case escape[0] == '\n':
			rest = escape[1:]
		case err != nil:
			text.WriteByte('\\')
			rest = escape
		default:
			text.WriteRune(value)
			rest = tail
		}
	}
	return text.String()
}
