package trace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
)

var (
	errTooLong    = fmt.Errorf("it is larger than %d MiB", maxBytes>>20)
	byteOrderMark = []byte("\uFEFF")
)

// markBytes is how much of what was last read is compared, to tell a file that grew from one that was rewritten.
const markBytes = 256

// A cursor reads a file of lines that may still grow. It holds no descriptor between readings.
type cursor struct {
	at                  Origin
	offset              int64
	lines               int // before offset; unknown in a run's log, which is entered in the middle
	firstStep, lastStep int // of the episodes that are wanted
	mark                []byte
	warn                func(error)
}

// readOn streams the lines that are whole by now.
func (c *cursor) readOn(yield func(record) bool) {
	file, err := os.Open(c.at.Path)
	if err != nil {
		c.warn(err)
		return
	}
	defer file.Close()
	defer func() { c.mark = before(file, c.offset) }()
	reader := bufio.NewReader(io.NewSectionReader(file, c.offset, math.MaxInt64-c.offset))
	for {
		text, size, readErr := readLine(reader)
		r, err := c.parse(text, size)
		// A last line counts without its newline if it parses: no part of a JSON object does.
		if readErr != nil && (r == nil || err != nil) || r != nil && r.step > c.lastStep {
			if readErr != nil && !errors.Is(readErr, io.EOF) {
				c.warn(readErr)
			}
			return
		}
		if err != nil {
			c.warn(damaged(c.where(), err))
		}
		if c.offset += size; readErr == nil {
			c.lines++
		}
		if r != nil && r.step >= c.firstStep && !yield(*r) {
			return
		}
	}
}

// parse returns nothing for a blank line.
func (c *cursor) parse(text []byte, size int64) (*record, error) {
	if size > maxBytes {
		return nil, errTooLong
	}
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, byteOrderMark)); len(text) == 0 {
		return nil, nil
	}
	at := c.at
	if at.InLog {
		at.Offset = c.offset
	} else {
		at.Line = c.lines + 1
	}
	r, err := parse(text, at)
	if err != nil {
		return nil, err
	}
	return &r, nil
}

func (c *cursor) where() string {
	if c.at.InLog {
		return fmt.Sprintf("%s: the line at byte %d", c.at.Path, c.offset)
	}
	return fmt.Sprintf("%s:%d", c.at.Path, c.lines+1)
}

// readLine returns a line and its size. It stops keeping the text past the limit.
func readLine(reader *bufio.Reader) (text []byte, size int64, err error) {
	for {
		piece, err := reader.ReadSlice('\n')
		if size += int64(len(piece)); size <= maxBytes {
			text = append(text, piece...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return text, size, err
		}
	}
}

// rewritten reports whether the file no longer holds what was last read, as after a run resumed.
func (c *cursor) rewritten() bool {
	file, err := os.Open(c.at.Path)
	if err != nil {
		return false // readOn says why
	}
	defer file.Close()
	return c.mark != nil && !bytes.Equal(c.mark, before(file, c.offset))
}

func before(file *os.File, offset int64) []byte {
	mark := make([]byte, min(offset, markBytes))
	n, _ := file.ReadAt(mark, offset-int64(len(mark)))
	return mark[:n]
}
