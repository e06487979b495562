package datafile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	gzipMagic    = "\x1f\x8b"
	parquetMagic = "PAR1"
)

// An output takes what a format's reader finds. Its functions return errStopped if no more is wanted.
type output struct {
	// record takes the offset at which its JSON stands in the file, or nowhere.
	record func(record Record, offset int64) error
	// fault takes an error that reading can go on after.
	fault func(line int, err error) error
}

const nowhere = -1

var errStopped = errors.New("stopped")

// converted returns an output for text that does not stand in the file as it is.
func (o *output) converted() *output {
	return &output{fault: o.fault, record: func(record Record, _ int64) error { return o.record(record, nowhere) }}
}

// A lineError belongs to a line other than the one that reading stopped at.
type lineError struct {
	line int
	err  error
}

func (e *lineError) Error() string { return e.err.Error() }
func (e *lineError) Unwrap() error { return e.err }

// readAny takes off the compression and the encoding, and hands the rest to its format's reader.
func readAny(r io.Reader, name string, out *output) error {
	c := newCursor(r)
	if c.startsWith(parquetMagic) {
		if whole := wholeFile(r); whole != nil {
			return readParquet(whole, out)
		}
	}
	if c.startsWith(gzipMagic) {
		expanded, err := newGzipReader(c)
		if err != nil {
			return err
		}
		c, out = newCursor(expanded), out.converted()
	}
	if c.startsWith(parquetMagic) {
		return readParquetStream(c, name, out)
	}
	if err := foreignFormat(c); err != nil {
		return err
	}
	if wide := wideEncoding(c); wide != nil {
		c, out = newCursor(newWideReader(c, wide)), out.converted()
	}
	err := readText(c, name, out)
	if _, placed := errors.AsType[*lineError](err); err != nil && !placed {
		return &lineError{c.line, err}
	}
	return err
}

// wholeFile returns nil if r is a pipe or otherwise cannot be read at any offset.
func wholeFile(r io.Reader) *io.SectionReader {
	file, ok := r.(interface {
		io.ReaderAt
		io.Seeker
	})
	if !ok {
		return nil
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return nil
	}
	return io.NewSectionReader(file, 0, size)
}

func readText(c *cursor, name string, out *output) error {
	skipBlankLines(c)
	extension := filepath.Ext(strings.TrimSuffix(strings.ToLower(name), ".gz"))
	if !c.startsWith("{") && !c.startsWith("[") {
		if err := foreignText(c.peekLine()); err != nil {
			return err
		}
		if extension == ".csv" || extension == ".tsv" || extension == ".tab" || startsLikeTable(c) {
			return readTable(c, extension, out)
		}
	}
	if more, err := skipSpace(c); !more {
		return err
	}
	if c.startsWith("[") {
		return readList(c, out)
	}
	return readObjects(c, out)
}

// skipBlankLines keeps the space that starts a line with text: a tab there follows an empty cell.
func skipBlankLines(c *cursor) {
	for c.offset <= maxRecordBytes {
		if c.skip(byteOrderMark) || c.skipAny("\r\n") {
			continue
		}
		if c.startsWith("{") || c.startsWith("[") {
			return
		}
		line := c.peekLine()
		if len(line) == 0 || len(bytes.Trim(line, " \t")) > 0 {
			return
		}
		c.advance(len(line))
	}
}

// startsLikeTable tells a table that has no extension to go by, as on standard input, from JSON Lines
// under a stray line.
func startsLikeTable(c *cursor) bool {
	first := string(c.peekLine())
	return len(first) < windowBytes/2 && plainHeader.MatchString(first) && !c.startsWith(first+"\n{") && !c.startsWith(first+"\r\n{")
}

var plainHeader = regexp.MustCompile(`^("?[\w.]*"?)([,;\t]"?[A-Za-z_][\w.]*"?)+$`)

// foreignFormat names a binary format that people take for a data file.
func foreignFormat(c *cursor) error {
	const unpack = "unpack it, or compress it with gzip"
	for _, format := range []struct{ magic, name, fix string }{
		{"PK\x03\x04", "a zip archive or a spreadsheet (xlsx, ods)", "unpack it, or save the sheet as CSV UTF-8"},
		{"\xd0\xcf\x11\xe0", "an Excel workbook", "save the sheet as CSV UTF-8"},
		{"\x28\xb5\x2f\xfd", "compressed with zstd", unpack},
		{"\xfd7zXZ", "compressed with xz", unpack},
		{"BZh9", "compressed with bzip2", unpack},
		{"7z\xbc\xaf", "a 7z archive", unpack},
		{gzipMagic, "compressed twice", "unpack it once"},
		{"ARROW1", "an Arrow file", "save it as Parquet or JSON Lines"},
		{"\xff\xff\xff\xff", "an Arrow file", "save it with to_parquet or to_json"},
		{"\x80\x04", "a Python pickle", "save it as Parquet or JSON Lines"},
		{"\x80\x05", "a Python pickle", "save it as Parquet or JSON Lines"},
		{"SQLite format 3", "an SQLite database", "export the table as CSV"},
		{"%PDF-", "a PDF document", "save the rows as JSON Lines, CSV or Parquet"},
		{"{\\rtf", "rich text (RTF)", "save it as plain text"},
	} {
		if c.startsWith(format.magic) {
			return fmt.Errorf("this is %s: %s", format.name, format.fix)
		}
	}
	return nil
}

// foreignText names, by its first line, what is found in place of data after a download went wrong.
func foreignText(first []byte) error {
	first = bytes.TrimSpace(first)
	lower := strings.ToLower(string(first[:min(len(first), 64)]))
	switch {
	case strings.HasPrefix(lower, "version https://git-lfs"):
		return errors.New("this is a Git LFS pointer, not the data: run `git lfs pull`")
	case strings.HasPrefix(lower, "<!doctype"), strings.HasPrefix(lower, "<html"), strings.HasPrefix(lower, "<?xml"):
		return errors.New("this is a web page (HTML or XML), not data: download the raw file again")
	case len(first) > 262 && string(first[257:262]) == "ustar":
		return errors.New("this is a tar archive: unpack it")
	case bytes.IndexByte(first, 0) >= 0:
		return errors.New("this is a binary or damaged file: save the rows as JSON Lines, CSV or Parquet")
	}
	return nil
}
