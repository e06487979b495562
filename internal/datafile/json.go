package datafile

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// skipSpace passes what may stand between rows, and reports whether something follows.
func skipSpace(c *cursor) (bool, error) {
	for start := c.offset; c.offset-start <= maxRecordBytes; {
		if len(c.peek(1)) == 0 {
			return false, c.failure()
		}
		// Files that were joined with cat keep a mark at the start of each part, and text from a web page has no-break spaces.
		if !c.skipAny(" \t\r\n") && !c.skip(byteOrderMark) && !c.skip("\u00a0") {
			return true, nil
		}
	}
	return false, fmt.Errorf("the blank space is %w: remove it", errTooLong)
}

// readObjects reads objects that follow each other: one on a line, as a rule, but also indented ones.
func readObjects(c *cursor, out *output) error {
	for {
		more, err := skipSpace(c)
		if !more {
			return err
		}
		if _, err := readValue(c, out, false); err != nil {
			return err
		}
		c.skip(",") // lines that were copied out of a list
	}
}

// readList reads the items of the list that comes next, which must be all that is left.
func readList(c *cursor, out *output) error {
	c.advance(1)
	for separated := true; ; {
		more, err := skipSpace(c)
		switch {
		case err != nil:
			return err
		case !more:
			return errors.New(`the list has no closing "]": the file is cut short, so save or download it again`)
		case c.skip("]"):
			return endList(c)
		case !separated && c.skip(","):
			separated = true
			continue
		case !separated:
			return errors.New(`a "," or "]" is missing after the row before this place`)
		case !c.startsWith("{") && !c.startsWith("["):
			return errors.New(`a row of the list must be a JSON object, in { }`)
		}
		// After a broken item there is no telling where the next one starts.
		if whole, err := readValue(c, out, true); err != nil || !whole {
			return err
		}
		separated = false
	}
}

func endList(c *cursor) error {
	more, err := skipSpace(c)
	if more {
		return errors.New("there is more after the list of rows: a file holds one list, or one JSON object (not a list) on each line")
	}
	return err
}

// readValue passes on the value that comes next, and reports whether its brackets were closed. What
// starts with no bracket reaches to the end of its line.
func readValue(c *cursor, out *output, listed bool) (whole bool, err error) {
	line, offset := c.line, c.offset
	var text []byte
	var value valueScanner
	if c.startsWith("{") || c.startsWith("[") {
		text, err = value.read(c)
	} else {
		text, err = c.restOfLine()
	}
	if errors.Is(err, errTooLong) {
		err = fmt.Errorf("the row is %w: put one row on each line, or all rows in one list", err)
	}
	if err != nil {
		return false, &lineError{line, err}
	}
	text = bytes.TrimRight(text, " \t\r\n")
	if fault := checkValue(text, line, listed && !value.closed); fault != nil {
		return value.closed, out.fault(fault.line, fault.err)
	}
	return value.closed, out.record(Record{Line: line, JSON: text}, offset)
}

// checkValue finds the faults whose line the caller could not tell from where the record starts.
func checkValue(text []byte, line int, broken bool) *lineError {
	if !utf8.Valid(text) {
		return &lineError{line + lineEnds(text[:validPrefix(text)]), errNotUTF8}
	}
	if !broken && bytes.IndexByte(text, '\n') < 0 && bytes.IndexByte(text, '\r') < 0 {
		return nil
	}
	_, err := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowInvalidUTF8(true)).ReadValue()
	syntax, found := errors.AsType[*jsontext.SyntacticError](err)
	if !found {
		return nil
	}
	cause := strings.Replace(syntax.Err.Error(), "unexpected EOF", "a quote or bracket is not closed", 1)
	if errors.Is(err, jsontext.ErrDuplicateName) {
		cause = fmt.Sprintf("the key %.80q appears twice", syntax.JSONPointer.LastToken())
	}
	at := line + lineEnds(text[:min(int(syntax.ByteOffset), len(text))])
	if at == line {
		return &lineError{line, fmt.Errorf("the row is not valid JSON: %s", cause)}
	}
	// A line that was cut short shows as a fault in a later one, so name both.
	return &lineError{line, fmt.Errorf("the row that starts here is not valid JSON: on line %d, %s", at, cause)}
}

func validPrefix(text []byte) (n int) {
	for n < len(text) {
		r, size := utf8.DecodeRune(text[n:])
		if r == utf8.RuneError && size == 1 {
			break
		}
		n += size
	}
	return n
}

func lineEnds(text []byte) int {
	return bytes.Count(text, []byte("\n")) + bytes.Count(text, []byte("\r")) - bytes.Count(text, []byte("\r\n"))
}

// A valueScanner finds where an object or a list ends, by its quotes and brackets alone. It also ends
// one that cannot go on, so that a broken line does not take the rest of the file with it.
type valueScanner struct {
	depth     int
	inString  bool
	escaped   bool
	lineStart bool
	last      byte // outside strings, and not space
	closed    bool
}

func (s *valueScanner) read(c *cursor) ([]byte, error) {
	var text pieces
	if err := c.collect(&text, s.end); err != nil {
		return nil, err
	}
	if s.depth > maxDepth {
		return nil, errTooDeep
	}
	return text.join(), nil
}

func (s *valueScanner) end(window []byte) int {
	for i := 0; i < len(window); i++ {
		if s.inString && !s.escaped {
			if i += plainPrefix(window[i:]); i == len(window) {
				break
			}
		}
		switch b := window[i]; {
		case s.inString && (b == '\n' || b == '\r'):
			return i
		case s.inString:
			s.inString, s.escaped = s.escaped || b != '"', !s.escaped && b == '\\'
		case b == '{' && s.lineStart && s.last != ',' && s.last != ':' && s.last != '[':
			return i // the next row
		case s.structure(b):
			return i + 1
		}
	}
	return -1
}

// structure takes a byte outside strings, and reports whether it is the last.
func (s *valueScanner) structure(b byte) bool {
	s.lineStart = b == '\n' || b == '\r'
	switch b {
	case ' ', '\t', '\r', '\n':
		return false
	case '"':
		s.inString = true
	case '{', '[':
		s.depth++
	case '}', ']':
		s.depth--
	}
	s.last, s.closed = b, s.depth == 0
	return s.closed || s.depth > maxDepth
}

// plainPrefix counts the bytes that mean nothing to the scanner inside a string.
func plainPrefix(text []byte) int {
	for i, b := range text {
		if b == '"' || b == '\\' || b <= '\r' {
			return i
		}
	}
	return len(text)
}
