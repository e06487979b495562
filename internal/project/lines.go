package project

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// maxLineBytes bounds one line of a JSON Lines file, as UTF-8.
const maxLineBytes = 64 << 20

const byteOrderMark = "\uFEFF"

// Line is a non-blank line of a text file.
type Line struct {
	Number int    // from 1, counting blank lines
	Text   []byte // valid UTF-8 without surrounding space; the caller may keep it
}

// Lines streams the non-blank lines of r, which may be UTF-8, UTF-16 or UTF-32, with or without a
// byte order mark, and may end its lines with LF, CRLF or CR. Errors start with name and the line's
// number. Reading goes on after a line that is not valid text, and stops after any other error.
func Lines(r io.Reader, name string) iter.Seq2[Line, error] {
	return func(yield func(Line, error) bool) {
		text, err := asUTF8(r)
		if err != nil {
			yield(Line{}, fmt.Errorf("%s: %w", name, err))
			return
		}
		scanner := bufio.NewScanner(text)
		scanner.Buffer(make([]byte, 64<<10), maxLineBytes+len("\r\n"))
		var splitter lineSplitter
		scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
			// After a failed read, what is left is only part of a line.
			return splitter.split(data, atEOF && scanner.Err() == nil)
		})
		number := 1
		for ; scanner.Scan(); number++ {
			// Files that were joined with cat keep a mark at the start of each part.
			trimmed := bytes.TrimSpace(bytes.TrimPrefix(scanner.Bytes(), []byte(byteOrderMark)))
			if len(trimmed) > 0 && !yield(checkedLine(name, number, trimmed)) {
				return
			}
		}
		err = scanner.Err()
		if errors.Is(err, bufio.ErrTooLong) {
			err = fmt.Errorf("the line is longer than the limit of %d MiB: put one row on each line", maxLineBytes>>20)
		}
		if err != nil {
			yield(Line{Number: number}, fmt.Errorf("%s:%d: %w", name, number, err))
		}
	}
}

func checkedLine(name string, number int, text []byte) (Line, error) {
	if !utf8.Valid(text) {
		return Line{Number: number}, fmt.Errorf("%s:%d: the text is not UTF-8: save the file as UTF-8", name, number)
	}
	return Line{Number: number, Text: bytes.Clone(text)}, nil
}

// lineSplitter ends a line at LF, CRLF or CR without waiting for the byte after a CR, so that a
// program on the other end of a pipe gets its answer line by line.
type lineSplitter struct {
	afterCR  bool
	searched int // bytes of the current line known to hold no line end
}

func (s *lineSplitter) split(data []byte, atEOF bool) (advance int, line []byte, err error) {
	start := 0
	if s.afterCR && len(data) > 0 && data[0] == '\n' {
		start = 1
	}
	from := max(start, s.searched)
	if i := bytes.IndexAny(data[from:], "\r\n"); i >= 0 {
		end := from + i
		*s = lineSplitter{afterCR: data[end] == '\r'}
		return end + 1, data[start:end], nil
	}
	if atEOF && len(data) > start {
		*s = lineSplitter{}
		return len(data), data[start:], nil
	}
	s.searched = len(data)
	return 0, nil, nil
}

// asUTF8 tells the encoding from the first bytes. Without a mark it relies on the first character
// being ASCII, as it is in JSON and in any configuration.
func asUTF8(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	head, err := buffered.Peek(4)
	if errors.Is(err, io.EOF) { // a terminal would wait for more if it were read again
		return bytes.NewReader(bytes.TrimPrefix(head, []byte("\xff\xfe"))), nil
	}
	if err != nil {
		return nil, err
	}
	starts := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
	switch {
	case starts("\x1f\x8b"), starts("PK\x03\x04"), starts("PAR1"), starts("\x28\xb5\x2f\xfd"):
		return nil, errors.New("this is a compressed or Parquet file: convert it to plain text")
	case starts("\xff\xfe\x00\x00"), bytes.HasSuffix(head, []byte{0, 0, 0}):
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM).NewDecoder().Reader(buffered), nil
	case starts("\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.UseBOM).NewDecoder().Reader(buffered), nil
	case starts("\xfe\xff"), starts("\x00"):
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewDecoder().Reader(buffered), nil
	case starts("\xff\xfe"), len(head) > 1 && head[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Reader(buffered), nil
	}
	return buffered, nil
}
