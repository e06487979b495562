package datafile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

const byteOrderMark = "\uFEFF"

var errNotUTF8 = errors.New("the text is not UTF-8: save the file as UTF-8")

// Line is a non-blank line of a text file.
type Line struct {
	Number int    // from 1, counting blank lines
	Text   []byte // valid UTF-8 without surrounding space; the caller may keep it
}

// Lines streams the non-blank lines of r, which may be in any encoding that AsUTF8 takes, and may
// end its lines with LF, CRLF or CR. Errors start with name and the line's number. Reading goes on
// after a line that is not valid text, and stops after any other error.
func Lines(r io.Reader, name string) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		decoded, err := AsUTF8(r)
		if err != nil {
			yield(Line{}, fmt.Errorf("%s: %w", name, err))
			return
		}
		for c := newCursor(decoded); ; c.advance(1) {
			text, err := c.restOfLine()
			if errors.Is(err, errTooLong) {
				err = fmt.Errorf("the line is %w", err)
			}
			if err != nil {
				yield(Line{Number: c.line}, located(name, c.line, err))
				return
			}
			// Files that were joined with cat keep a mark at the start of each part.
			text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte(byteOrderMark)))
			if len(text) > 0 && !yield(checkedLine(name, c.line, text)) || len(c.peek(1)) == 0 {
				return
			}
		}
	}
}

func checkedLine(name string, number int, text []byte) (Line, error) {
	if !utf8.Valid(text) {
		return Line{Number: number}, located(name, number, errNotUTF8)
	}
	return Line{Number: number, Text: text}, nil
}

// located starts an error with its place. Line 0 is the whole file.
func located(name string, line int, err error) error {
	if line == 0 {
		return fmt.Errorf("%s: %w", name, err)
	}
	return fmt.Errorf("%s:%d: %w", name, line, err)
}

// AsUTF8 decodes UTF-16 and UTF-32, with or without a byte order mark, and leaves other text as it is.
func AsUTF8(r io.Reader) (io.Reader, error) {
	c := newCursor(r)
	if c.startsWith(gzipMagic) || c.startsWith(parquetMagic) || foreignFormat(c) != nil {
		return nil, errors.New("this is a compressed or binary file: convert it to plain text")
	}
	if wide := wideEncoding(c); wide != nil {
		return newWideReader(c, wide), nil
	}
	return c, c.failure()
}

// A wideReader decodes UTF-16 or UTF-32. The decoder alone would turn an incomplete last character into U+FFFD.
type wideReader struct {
	decoded io.Reader
	encoded countingReader
}

func newWideReader(r io.Reader, wide encoding.Encoding) *wideReader {
	w := &wideReader{encoded: countingReader{reader: r}}
	w.decoded = wide.NewDecoder().Reader(&w.encoded)
	return w
}

func (w *wideReader) Read(p []byte) (int, error) {
	n, err := w.decoded.Read(p)
	if errors.Is(err, transform.ErrShortSrc) || errors.Is(err, io.EOF) && w.encoded.count%2 != 0 {
		err = errors.New("the text ends in the middle of a character, so it is cut short or binary: save it again as UTF-8")
	}
	return n, err
}

// wideEncoding returns nil for UTF-8. Without a mark it relies on the first character being ASCII,
// as it is in JSON and in any configuration.
func wideEncoding(c *cursor) encoding.Encoding {
	head := c.peek(2)
	zeroSecond := len(head) > 1 && head[1] == 0
	switch {
	case c.startsWith("\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.UseBOM)
	case c.startsWith("\xff\xfe\x00\x00"), zeroSecond && c.startsWith(string(c.peek(1)[:1])+"\x00\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case c.startsWith("\xfe\xff"), c.startsWith("\x00"):
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	case c.startsWith("\xff\xfe"), zeroSecond:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	}
	return nil
}
