package datafile

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"
)

const (
	entryBytes     = 32      // a place, a line and a tag
	indexHeldBytes = 1 << 20 // the entries of a small file never reach the disk
	readAheadBytes = 128 << 10
)

// Index numbers some of a File's records. All but the latest entries are on disk, so its memory does not
// grow with the file. It is safe for concurrent use once the last record is added.
type Index struct {
	file   *File
	cells  bool
	stored spool
	first  int    // the number of entries in stored
	latest []byte // those after them
}

// NewIndex returns an empty index of the file's records.
func (f *File) NewIndex() *Index { return &Index{file: f, stored: spool{beside: f.path}} }

// Close frees the index's disk space, and leaves the File open.
func (x *Index) Close() error { return x.stored.close() }

// Len returns the number of records that were added.
func (x *Index) Len() int { return x.first + len(x.latest)/entryBytes }

// Add gives the next number to a record from File.Records. The tag is the caller's own note on it.
func (x *Index) Add(r Record, tag uint64) error {
	if len(x.latest) == indexHeldBytes {
		if _, err := x.stored.append(x.latest); err != nil {
			return located(x.file.path, 0, err)
		}
		x.first, x.latest = x.Len(), x.latest[:0]
	}
	for _, word := range [...]uint64{uint64(r.Place.offset), uint64(r.Place.length)<<32 | uint64(r.Place.sum), uint64(r.Line), tag} {
		x.latest = binary.LittleEndian.AppendUint64(x.latest, word)
	}
	x.cells = r.Cells
	return nil
}

// Record reads one record. To read many in the file's order, a Scanner is faster.
func (x *Index) Record(number int) (Record, error) {
	record, _, err := x.entry(&x.stored, number)
	if err == nil {
		record.JSON, err = x.file.Read(record.Place)
	}
	return record, err
}

// entry returns a record without its JSON.
func (x *Index) entry(stored io.ReaderAt, number int) (_ Record, tag uint64, _ error) {
	entry := make([]byte, entryBytes)
	if number >= x.first {
		copy(entry, x.latest[(number-x.first)*entryBytes:][:entryBytes])
	} else if _, err := stored.ReadAt(entry, int64(number)*entryBytes); err != nil {
		return Record{}, 0, located(x.file.path, 0, err)
	}
	word := func(i int) uint64 { return binary.LittleEndian.Uint64(entry[8*i:]) }
	place := Place{offset: int64(word(0)), length: uint32(word(1) >> 32), sum: uint32(word(1))}
	return Record{Line: int(word(2)), Place: place, Cells: x.cells}, word(3), nil
}

// Scanner reads ahead, for one goroutine that takes records by rising number.
type Scanner struct {
	index                   *Index
	entries, plain, spooled readAhead
}

// Scanner returns a new Scanner.
func (x *Index) Scanner() *Scanner {
	return &Scanner{
		index:   x,
		entries: readAhead{source: &x.stored},
		plain:   readAhead{source: x.file.file},
		spooled: readAhead{source: &x.file.spool},
	}
}

// Tag returns the line of a record and the tag that it was added with.
func (s *Scanner) Tag(number int) (line int, tag uint64, err error) {
	record, tag, err := s.index.entry(&s.entries, number)
	return record.Line, tag, err
}

// Record is Index.Record.
func (s *Scanner) Record(number int) (Record, error) {
	record, _, err := s.index.entry(&s.entries, number)
	if err != nil {
		return record, err
	}
	source, offset := &s.plain, record.Place.offset
	if offset < 0 {
		source, offset = &s.spooled, ^offset
	}
	record.JSON = make([]byte, record.Place.length)
	if _, err = source.ReadAt(record.JSON, offset); err != nil || crc32.ChecksumIEEE(record.JSON) != record.Place.sum {
		record.JSON, err = s.index.file.Read(record.Place) // which says what is wrong
	}
	return record, err
}

// readAhead serves small reads from one large one.
type readAhead struct {
	source io.ReaderAt
	start  int64
	held   []byte
}

func (r *readAhead) ReadAt(p []byte, offset int64) (int, error) {
	if len(p) > readAheadBytes/2 {
		return r.source.ReadAt(p, offset)
	}
	if offset < r.start || offset+int64(len(p)) > r.start+int64(len(r.held)) {
		r.held = slices.Grow(r.held[:0], readAheadBytes)[:readAheadBytes]
		n, err := r.source.ReadAt(r.held, offset)
		r.start, r.held = offset, r.held[:n]
		if err != nil && (n < len(p) || !errors.Is(err, io.EOF)) {
			return 0, err
		}
	}
	return copy(p, r.held[offset-r.start:]), nil
}
