package datafile

import (
	"bytes"
	"errors"
	"fmt"
)

// A cellReader splits CSV into cells. encoding/csv would not do: it has no bound on a row, does not end
// lines at CR, and takes a quote inside a plain cell (5" disk) only if it may also take broken quoting.
type cellReader struct {
	*cursor
	separator byte
	padded    bool   // a space follows each separator, as in a table that was typed
	lineEnd   string // of the first row
}

// row returns the cells up to the next line end outside quotes.
func (r *cellReader) row() ([][]byte, error) {
	r.skip(byteOrderMark)
	var text pieces
	ends := []int{}
	for more := true; more; more = r.skip(string(r.separator)) {
		if len(ends) == maxColumns {
			return nil, errTooWide
		}
		if r.padded && len(ends) > 0 {
			r.skip(" ")
		}
		if err := r.cell(&text); errors.Is(err, errTooLong) {
			return nil, fmt.Errorf("the row is %w: look for a quote that is not closed", err)
		} else if err != nil {
			return nil, err
		}
		ends = append(ends, text.size)
	}
	if err := r.endRow(); err != nil {
		return nil, err
	}
	joined, start := text.join(), 0
	cells := make([][]byte, len(ends))
	for i, end := range ends {
		cells[i], start = r.withPlainLineEnds(joined[start:end]), end
	}
	return cells, nil
}

func (r *cellReader) cell(text *pieces) error {
	if !r.skip(`"`) {
		stops := "\r\n" + string(r.separator)
		return r.collect(text, func(window []byte) int { return bytes.IndexAny(window, stops) })
	}
	for {
		if err := r.collect(text, func(window []byte) int { return bytes.IndexByte(window, '"') }); err != nil {
			return err
		}
		if !r.skip(`"`) {
			return errors.New("a quote in this row is never closed: close it, or get the whole file if it is cut short")
		}
		if !r.skip(`"`) {
			return nil
		}
		if err := text.add([]byte(`"`)); err != nil {
			return err
		}
	}
}

func (r *cellReader) endRow() error {
	for _, end := range []string{"\n", "\r\n", "\r"} {
		if r.skip(end) {
			if r.lineEnd == "" {
				r.lineEnd = end
			}
			return nil
		}
	}
	if len(r.peek(1)) > 0 {
		return fmt.Errorf(`text follows a cell's closing quote on line %d: put the whole cell in quotes, and write a quote inside it as ""`, r.line)
	}
	return r.failure()
}

// withPlainLineEnds undoes in a cell what a change of the file's line ends did to it.
func (r *cellReader) withPlainLineEnds(cell []byte) []byte {
	if r.lineEnd == "" || r.lineEnd == "\n" || bytes.IndexByte(cell, '\r') < 0 {
		return cell
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(cell, []byte("\r\n"), []byte("\n")), []byte(r.lineEnd), []byte("\n"))
}
