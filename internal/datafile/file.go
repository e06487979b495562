package datafile

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"iter"
	"os"
	"sync/atomic"
)

// Record is a row of a data file.
type Record struct {
	Line  int    // where it starts, from 1; in Parquet, the row's number
	JSON  []byte // a value as it was saved, or a table's row as an object; the caller may keep it
	Place Place  // for File.Read

	// Cells is set for a row of CSV or TSV. Its values are strings, or null for an empty cell, so a
	// list or an object is still the text of one.
	Cells bool
}

// Place is where a File finds a record again.
type Place struct {
	offset int64 // in the file or, if negative, the complement of one in the spool
	length uint32
	sum    uint32
}

// File is an open data file. It goes on reading the file that it opened, if that is renamed, deleted
// or replaced by another.
type File struct {
	path    string
	file    *os.File
	opened  fs.FileInfo
	spool   spool
	drained atomic.Bool // of a pipe
}

// Open opens a data file or a pipe. Its content tells the format; the name only marks CSV and TSV.
func Open(path string) (*File, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.IsDir() {
		err = fmt.Errorf("%s is a folder: name a data file in it", path)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &File{path: path, file: file, opened: info, spool: spool{beside: path}}, nil
}

// Close frees the file and the disk space of its spool.
func (f *File) Close() error { return errors.Join(f.file.Close(), f.spool.close()) }

// Records streams the file's records in order. It goes on after a bad record where it can tell the
// start of the next. Records that do not stand in the file as JSON are copied to disk on each pass.
func (f *File) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		emit(f.path, yield, f.place, func(out *output) error {
			if err := f.pass(out); err != nil {
				return err
			}
			return f.spool.flush()
		})
	}
}

// Stream reads records from r as they arrive, for a caller that will not come back to them: they
// have no places.
func Stream(r io.Reader, name string) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		emit(name, yield, nil, func(out *output) error { return readAny(r, name, out) })
	}
}

// emit yields what read finds, and then the error that ended it.
func emit(name string, yield func(Record, error) bool, place func(int64, []byte) (Place, error), read func(*output) error) {
	send := func(record Record, err error) error {
		if !yield(record, err) {
			return errStopped
		}
		return nil
	}
	out := &output{fault: func(line int, err error) error { return send(Record{Line: line}, located(name, line, err)) }}
	out.record = func(record Record, offset int64) (err error) {
		if place != nil {
			if record.Place, err = place(offset, record.JSON); err != nil {
				return err
			}
		}
		return send(record, nil)
	}
	if err := read(out); err != nil && !errors.Is(err, errStopped) {
		line := 0
		if placed, ok := errors.AsType[*lineError](err); ok {
			line = placed.line
		}
		yield(Record{Line: line}, located(name, line, err))
	}
}

func (f *File) pass(out *output) error {
	if !f.opened.Mode().IsRegular() {
		if f.drained.Swap(true) {
			return errors.New("a pipe can be read only once: save the data to a file")
		}
		return readAny(f.file, f.path, out.converted())
	}
	err := readAny(io.NewSectionReader(f.file, 0, f.opened.Size()), f.path, out)
	if errors.Is(err, errStopped) {
		return err
	}
	now, statErr := f.file.Stat()
	if statErr == nil && (now.Size() != f.opened.Size() || !now.ModTime().Equal(f.opened.ModTime())) {
		return errors.New("the file changed while it was being read: try again when it is complete")
	}
	return errors.Join(err, statErr)
}

func (f *File) place(offset int64, text []byte) (Place, error) {
	var err error
	if offset == nowhere {
		offset, err = f.spool.append(text)
		offset = ^offset
	}
	return Place{offset: offset, length: uint32(len(text)), sum: crc32.ChecksumIEEE(text)}, err
}

// Read returns the JSON of a record that Records gave. Many goroutines may call it, also during Records.
func (f *File) Read(p Place) ([]byte, error) {
	text := make([]byte, p.length)
	var err error
	if p.offset < 0 {
		_, err = f.spool.ReadAt(text, ^p.offset)
	} else {
		_, err = f.file.ReadAt(text, p.offset)
	}
	if errors.Is(err, io.EOF) || err == nil && crc32.ChecksumIEEE(text) != p.sum {
		err = errors.New("the file changed while it was in use: put the earlier version back to go on, or start a new run")
	}
	if err != nil {
		return nil, located(f.path, 0, err)
	}
	return text, nil
}
