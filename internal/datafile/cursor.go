package datafile

import (
	"bytes"
	"errors"
	"io"
)

const windowBytes = 64 << 10

// A cursor walks through a stream and counts its lines, which end with LF, CRLF or CR. It reads only
// when it has nothing left, so a program on the other end of a pipe gets its answers row by row.
type cursor struct {
	reader  io.Reader
	buffer  []byte
	unread  []byte
	err     error // what ended the stream; a terminal would wait for more if it were read again
	offset  int64
	line    int
	afterCR bool
}

func newCursor(r io.Reader) *cursor {
	return &cursor{reader: r, buffer: make([]byte, windowBytes), line: 1}
}

// peek returns at least n unread bytes, or all that are left. n is at most windowBytes.
func (c *cursor) peek(n int) []byte {
	for len(c.unread) < n && c.err == nil {
		kept := copy(c.buffer, c.unread)
		var read int
		read, c.err = c.reader.Read(c.buffer[kept:])
		c.unread = c.buffer[:kept+read]
	}
	return c.unread
}

// peekLine returns the rest of the line, or as much of it as fits the window.
func (c *cursor) peekLine() []byte {
	for searched := 0; ; searched = len(c.unread) {
		text := c.peek(min(searched+1, windowBytes))
		if i := bytes.IndexAny(text[searched:], "\r\n"); i >= 0 {
			return text[:searched+i]
		}
		if len(text) == searched {
			return text
		}
	}
}

// startsWith waits for no more bytes than it takes to tell.
func (c *cursor) startsWith(prefix string) bool {
	for i := range len(prefix) {
		if text := c.peek(i + 1); len(text) <= i || text[i] != prefix[i] {
			return false
		}
	}
	return true
}

// skip passes prefix, if it comes next.
func (c *cursor) skip(prefix string) bool {
	found := c.startsWith(prefix)
	if found {
		c.advance(len(prefix))
	}
	return found
}

// skipAny passes the bytes of set that come next in the window, and reports whether there were any.
func (c *cursor) skipAny(set string) bool {
	window := c.peek(1)
	return len(c.advance(len(window)-len(bytes.TrimLeft(window, set)))) > 0
}

// advance passes n bytes that peek has shown, and returns them. They last until the next peek.
func (c *cursor) advance(n int) []byte {
	passed := c.unread[:n]
	if n == 0 {
		return passed
	}
	c.line += bytes.Count(passed, []byte("\n"))
	if returns := bytes.Count(passed, []byte("\r")); returns > 0 {
		c.line += returns - bytes.Count(passed, []byte("\r\n"))
	}
	if c.afterCR && passed[0] == '\n' {
		c.line--
	}
	c.unread, c.offset, c.afterCR = c.unread[n:], c.offset+int64(n), passed[n-1] == '\r'
	return passed
}

// failure returns the error that broke the stream off, once everything before it has been passed.
func (c *cursor) failure() error {
	if len(c.unread) > 0 || errors.Is(c.err, io.EOF) {
		return nil
	}
	return c.err
}

// collect adds bytes to into until end finds where to stop in a window of them, or the stream ends.
// end returns -1 to go on.
func (c *cursor) collect(into *pieces, end func(window []byte) int) error {
	for window := c.peek(1); len(window) > 0; window = c.peek(1) {
		n := end(window)
		if n >= 0 {
			return into.add(c.advance(n))
		}
		if err := into.add(c.advance(len(window))); err != nil {
			return err
		}
	}
	return c.failure()
}

// restOfLine returns what comes before the next line end.
func (c *cursor) restOfLine() ([]byte, error) {
	var line pieces
	if err := c.collect(&line, func(window []byte) int { return bytes.IndexAny(window, "\r\n") }); err != nil {
		return nil, err
	}
	return line.join(), nil
}

// Read lets a decoder take over the rest of the stream.
func (c *cursor) Read(p []byte) (int, error) {
	n := copy(p, c.peek(1))
	if n == 0 && len(p) > 0 {
		return 0, c.err
	}
	c.unread = c.unread[n:]
	return n, nil
}

// pieces gathers a record. Unlike one growing slice it leaves no copies behind, so refusing a record
// costs no more memory than the limit.
type pieces struct {
	full [][]byte
	last []byte
	size int
}

func (p *pieces) add(text []byte) error {
	if p.size += len(text); p.size > maxRecordBytes {
		return errTooLong
	}
	if len(p.last)+len(text) > windowBytes {
		p.full, p.last = append(p.full, p.last), nil
	}
	p.last = append(p.last, text...)
	return nil
}

func (p *pieces) join() []byte {
	if p.full == nil {
		return p.last
	}
	return bytes.Join(append(p.full, p.last), nil)
}
