package codegrep

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const maxNesting = 32

var scalar = regexp.MustCompile(`^(None|True|False|set\(\)|-?[0-9][0-9._eE+-]*)`)

// parseLiteral reads JSON, or a Python literal. Of the latter it keeps the strings, and every collection as a
// list; anything else becomes nil.
func parseLiteral(text string) (value any, err error) {
	if json.Unmarshal([]byte(text), &value) == nil {
		return value, nil
	}
	l := literal{text}
	if value, err = l.value(0); err == nil && strings.TrimSpace(l.rest) != "" {
		return nil, l.unexpected()
	}
	return value, err
}

type literal struct{ rest string }

// take skips space, and then the first of the characters that comes next. It returns that, or 0.
func (l *literal) take(characters string) byte {
	l.rest = strings.TrimLeft(l.rest, " \t\r\n")
	if l.rest == "" || strings.IndexByte(characters, l.rest[0]) < 0 {
		return 0
	}
	taken := l.rest[0]
	l.rest = l.rest[1:]
	return taken
}

func (l *literal) unexpected() error {
	if l.rest == "" {
		return errors.New("it ends too soon")
	}
	return fmt.Errorf("cannot read %.20q", l.rest)
}

func (l *literal) value(depth int) (any, error) {
	if depth > maxNesting {
		return nil, fmt.Errorf("it is nested more than %d deep", maxNesting)
	}
	switch opening := l.take(`[({'"`); opening {
	case '[':
		return l.collection("]", ",", depth)
	case '(':
		return l.collection(")", ",", depth)
	case '{':
		return l.collection("}", ",:", depth)
	case '\'', '"':
		return l.text(opening)
	}
	word := scalar.FindString(l.rest)
	if word == "" {
		return nil, l.unexpected()
	}
	l.rest = l.rest[len(word):]
	return nil, nil
}

func (l *literal) collection(closing, separators string, depth int) (any, error) {
	values := []any{}
	for l.take(closing) == 0 {
		value, err := l.value(depth + 1)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
		if l.take(separators) == 0 && !strings.HasPrefix(l.rest, closing) {
			return nil, l.unexpected()
		}
	}
	return values, nil
}

func (l *literal) text(quote byte) (any, error) {
	var text strings.Builder
	for l.rest != "" && l.rest[0] != '\n' {
		if l.rest[0] == quote {
			l.rest = l.rest[1:]
			return text.String(), nil
		}
		character, _, rest, err := strconv.UnquoteChar(l.rest, quote)
		if err != nil { // Python drops the backslash before the other quote, and keeps that of an unknown escape
			character, rest = '\\', l.rest[1:]
			if strings.HasPrefix(rest, `"`) || strings.HasPrefix(rest, `'`) {
				character, rest = rune(rest[0]), rest[1:]
			}
		}
		text.WriteRune(character)
		l.rest = rest
	}
	return nil, l.unexpected()
}
