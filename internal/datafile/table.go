package datafile

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// A table is CSV or TSV whose header has been read.
type table struct {
	names   []string // "" for a column without one
	indexed bool     // the first column holds the row numbers that pandas and R write
}

// readTable reads rows under a header, as objects.
func readTable(c *cursor, extension string, out *output) error {
	cells := cellReader{cursor: c, separator: findSeparator(c, extension)}
	header := c.peekLine()
	cells.padded = bytes.Count(header, []byte{cells.separator, ' '}) == max(bytes.Count(header, []byte{cells.separator}), 1)
	var t *table
	for len(c.peek(1)) > 0 {
		if c.skipAny("\r\n") {
			continue
		}
		line := c.line
		row, err := cells.row()
		switch {
		case err != nil:
		case !slices.ContainsFunc(row, filled):
		case t == nil:
			t, err = newTable(row)
		default:
			err = t.send(out, line, row)
		}
		if err != nil {
			return &lineError{line, err}
		}
	}
	return c.failure()
}

func filled(cell []byte) bool { return len(bytes.TrimSpace(cell)) > 0 }

// findSeparator takes Excel's "sep=;" line, or else the separator that the header has most of.
func findSeparator(c *cursor, extension string) byte {
	header := c.peekLine()
	if named, found := bytes.CutPrefix(header, []byte("sep=")); found && len(named) == 1 && strings.IndexByte(separators, named[0]) >= 0 {
		c.advance(len(header))
		return named[0]
	}
	var counts [256]int
	quoted := false
	for _, b := range header {
		if quoted = quoted != (b == '"'); !quoted {
			counts[b]++
		}
	}
	best := byte(',')
	if extension == ".tsv" || extension == ".tab" {
		best = '\t'
	}
	for _, separator := range []byte(separators) {
		if counts[separator] > counts[best] {
			best = separator
		}
	}
	return best
}

const separators = ",\t;|"

func newTable(header [][]byte) (*table, error) {
	t := &table{}
	seen := map[string]bool{}
	for _, cell := range header {
		if !utf8.Valid(cell) {
			return nil, errTableNotUTF8
		}
		name := string(bytes.TrimSpace(cell))
		if seen[name] && name != "" {
			return nil, fmt.Errorf("two columns are named %.80q: the first row must give each column a name of its own", name)
		}
		t.names, seen[name] = append(t.names, name), true
	}
	t.indexed = t.names[0] == "" || t.names[0] == "Unnamed: 0"
	return t, nil
}

var errTableNotUTF8 = errors.New(`the text is not UTF-8: save the file as UTF-8 ("CSV UTF-8" in Excel)`)

func (t *table) send(out *output, line int, row [][]byte) error {
	object, err := t.object(row)
	if err != nil {
		return out.fault(line, err)
	}
	return out.record(Record{Line: line, JSON: object, Cells: true}, nowhere)
}

func (t *table) object(row [][]byte) ([]byte, error) {
	if err := t.check(row); err != nil {
		return nil, err
	}
	object := []byte{'{'}
	for i, name := range t.names {
		if name == "" || i == 0 && t.indexed {
			continue
		}
		if len(object) > 1 {
			object = append(object, ',')
		}
		object, _ = jsontext.AppendQuote(object, name) // newTable found it valid
		object = append(object, ':')
		var err error
		if len(row[i]) == 0 {
			object = append(object, "null"...)
		} else if object, err = jsontext.AppendQuote(object, row[i]); err != nil {
			return nil, errTableNotUTF8
		}
	}
	if len(object) >= maxRecordBytes {
		return nil, fmt.Errorf("the row is %w: shorten it", errTooLong)
	}
	return append(object, '}'), nil
}

// check refuses a row whose cells cannot all be put under their names.
func (t *table) check(row [][]byte) error {
	extra := row[min(len(row), len(t.names)):]
	missing := t.names[min(len(row), len(t.names)):]
	if slices.ContainsFunc(extra, filled) || slices.ContainsFunc(missing, func(name string) bool { return name != "" }) {
		return fmt.Errorf("the header names %d columns and this row has %d: start the file with the header, give each row "+
			"every cell, and put double quotes around a cell that holds the separator or a line break", len(t.names), len(row))
	}
	repeatsHeader := len(t.names) > 1
	for i, cell := range row[:len(row)-len(extra)] {
		if t.names[i] == "" && i > 0 && filled(cell) {
			return fmt.Errorf("column %d has a value but no name: name it in the header, which must be the first row", i+1)
		}
		repeatsHeader = repeatsHeader && string(bytes.TrimSpace(cell)) == t.names[i]
	}
	if repeatsHeader {
		return errors.New("this row repeats the header: remove it")
	}
	return nil
}
