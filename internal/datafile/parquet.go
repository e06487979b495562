package datafile

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/parquet-go/parquet-go"
)

// readParquetStream reads a Parquet file out of a pipe or an archive. Its index is at its end.
func readParquetStream(r io.Reader, name string, out *output) error {
	whole := spool{beside: name}
	size, err := io.Copy(&whole, r)
	if err == nil {
		err = whole.flush()
	}
	if err == nil {
		err = readParquet(io.NewSectionReader(&whole, 0, size), out)
	}
	return errors.Join(err, whole.close())
}

// readParquet reads the rows of a Parquet file as objects, holding a page of each column at a time.
func readParquet(source *io.SectionReader, out *output) error {
	rows := parquetRows{source: source}
	if err := guarded(rows.open); err != nil {
		return err
	}
	defer rows.root.release()
	for number, expanded := 1, int64(0); ; number++ {
		var row assembly
		err := guarded(func() error { return rows.next(&row) })
		expanded += int64(len(row.text))
		switch {
		case errors.Is(err, errNoMoreRows):
			return nil
		case err != nil:
		case expandsTooFar(source.Size(), expanded):
			err = errExpanded
		case row.fault != nil:
			err = out.fault(number, row.fault)
		default:
			err = out.record(Record{Line: number, JSON: row.text}, nowhere)
		}
		if err != nil {
			return &lineError{number, err}
		}
	}
}

// guarded turns a panic into an error: parquet-go trusts much of what a file says.
func guarded(read func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged(cause)
		}
	}()
	return read()
}

func damaged(cause any) error {
	return fmt.Errorf("the Parquet file is damaged (%.200s): copy or download it again", fmt.Sprint(cause))
}

var errNoMoreRows = errors.New("no more rows")

type parquetRows struct {
	source *io.SectionReader
	file   *parquet.File
	root   *field
	group  int   // the next to open
	left   int64 // rows in the open group
}

func (p *parquetRows) open() (err error) {
	if err := checkFooter(p.source); err != nil {
		return err
	}
	if p.file, err = parquet.OpenFile(p.source, p.source.Size(), parquet.SkipPageIndex(true), parquet.SkipBloomFilters(true)); err != nil {
		return damaged(err)
	}
	var total int64
	for _, group := range p.file.RowGroups() {
		total += group.NumRows()
	}
	if total != p.file.NumRows() {
		return damaged(fmt.Sprintf("it claims %d rows and has %d", p.file.NumRows(), total))
	}
	p.root, err = newRoot(p.file)
	return err
}

func (p *parquetRows) next(row *assembly) error {
	for p.left <= 0 {
		if err := p.nextGroup(); err != nil {
			return err
		}
	}
	p.left--
	return row.content(p.root, 0)
}

func (p *parquetRows) nextGroup() error {
	for _, c := range p.root.columns {
		if value, err := c.peek(); err != nil {
			return err
		} else if value != nil {
			return damaged("a column has more values than there are rows")
		}
	}
	p.root.release()
	if p.group == len(p.file.RowGroups()) {
		return errNoMoreRows
	}
	group, described := p.file.RowGroups()[p.group], p.file.Metadata().RowGroups[p.group]
	p.group, p.left = p.group+1, group.NumRows()
	if p.left == 0 {
		return nil
	}
	for _, c := range p.root.columns {
		if err := checkPages(p.source, &described.Columns[c.index].MetaData); err != nil {
			return err
		}
		c.pages = group.ColumnChunks()[c.index].Pages()
	}
	return nil
}

// A column gives the values of one leaf of the schema, in one row group.
type column struct {
	index  int
	pages  parquet.Pages
	page   parquet.Page
	values parquet.ValueReader
	buffer [64]parquet.Value
	unread []parquet.Value
}

// peek returns the next value, or nil at the end. It may free the one before.
func (c *column) peek() (*parquet.Value, error) {
	for len(c.unread) == 0 {
		if c.pages == nil {
			return nil, nil
		}
		if err := c.fill(); err != nil {
			return nil, damaged(err)
		}
	}
	return &c.unread[0], nil
}

func (c *column) fill() error {
	if c.page != nil {
		n, err := c.values.ReadValues(c.buffer[:])
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if c.unread = c.buffer[:n]; n > 0 {
			return nil
		}
		c.dropPage()
	}
	page, err := c.pages.ReadPage()
	if errors.Is(err, io.EOF) {
		c.release()
		return nil
	}
	if err == nil {
		c.page, c.values = page, page.Values()
	}
	return err
}

// dropPage gives a large page's memory back at once. pyarrow puts 1,024 values in a page however long
// they are, and the collector would let several such pages pile up.
func (c *column) dropPage() {
	const largePageBytes = 8 << 20
	size := c.page.Size()
	if dictionary := c.page.Dictionary(); dictionary != nil {
		size += dictionary.Size()
	}
	parquet.Release(c.page)
	*c = column{index: c.index, pages: c.pages}
	if size > largePageBytes {
		debug.FreeOSMemory()
	}
}

func (c *column) release() {
	if c.page != nil {
		parquet.Release(c.page)
	}
	if c.pages != nil {
		_ = c.pages.Close() // only gives buffers back
	}
	*c = column{index: c.index}
}
