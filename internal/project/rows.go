package project

import (
	"errors"
	"fmt"
	"iter"

	"lockstep/internal/datafile"
)

// Rows is a list of the good rows of one data file. It holds none of them: each is read and parsed when it is
// asked for, until the Project is closed. It is safe for concurrent use, and a nil Rows is empty.
type Rows struct {
	file  *dataFile
	count int
	pick  func(int) int // from an index here to a number in the file; nil if they are equal
	edit  func(*Row)    // optional
}

// Len returns the number of rows.
func (r *Rows) Len() int {
	if r == nil {
		return 0
	}
	return r.count
}

// File returns the path of the rows' file.
func (r *Rows) File() string { return r.file.path }

// Row reads one row. It fails if the file has changed or cannot be read.
func (r *Rows) Row(index int) (*Row, error) {
	record, err := r.file.record(r.number(index))
	if err != nil {
		return nil, err
	}
	return r.parse(&rowParser{schema: r.file.schema}, record)
}

func (r *Rows) number(index int) int {
	switch {
	case index < 0 || index >= r.count:
		panic(fmt.Sprintf("project: row %d of %d", index, r.count))
	case r.pick == nil:
		return index
	}
	return r.pick(index)
}

func (r *Rows) parse(parser *rowParser, record datafile.Record) (*Row, error) {
	row := &Row{File: r.file.path, Line: record.Line}
	if row.Generated = r.generated(); row.Generated {
		row.Task = record.JSON
	} else if faults := parser.parse(row, record); len(faults) > 0 {
		return nil, fmt.Errorf("%s: %w", row.Position(), errors.Join(faults...))
	}
	if r.edit != nil {
		r.edit(row)
	}
	return row, nil
}

// First returns the first so many rows, or all if there are no more.
func (r *Rows) First(count int) *Rows {
	if count >= r.Len() {
		return r
	}
	return &Rows{file: r.file, count: count, pick: r.pick, edit: r.edit}
}

// Pick returns the rows with these indices, which may repeat. Each is passed to edit as it is read.
func (r *Rows) Pick(indices []int, edit func(*Row)) *Rows {
	picked := r.subset(len(indices), func(i int) int { return indices[i] })
	picked.edit = edit
	return picked
}

func (r *Rows) subset(count int, pick func(int) int) *Rows {
	return &Rows{file: r.file, count: count, pick: func(i int) int { return r.number(pick(i)) }}
}

// All yields the rows in order. An error ends it.
func (r *Rows) All() iter.Seq2[*Row, error] {
	return Map(r, func(row *Row) *Row { return row })
}

func (r *Rows) yieldAll(yield func(*Row, error) bool) bool {
	for row, err := range r.All() {
		if !yield(row, err) || err != nil {
			return false
		}
	}
	return true
}

// Map calls work for each row, on all cores, and yields the results in the rows' order. An error ends it.
func Map[T any](rows *Rows, work func(*Row) T) iter.Seq2[T, error] {
	type outcome struct {
		results []T
		err     error
	}
	mapChunk := func(records []read) (o outcome) {
		parser := rowParser{schema: rows.file.schema}
		o.results = make([]T, 0, len(records))
		for _, record := range records {
			var row *Row
			if o.err = record.err; o.err == nil {
				row, o.err = rows.parse(&parser, record.Record)
			}
			if o.err != nil {
				break
			}
			o.results = append(o.results, work(row))
		}
		return o
	}
	return func(yield func(T, error) bool) {
		for o := range inParallel(rows.records, mapChunk) {
			for _, result := range o.results {
				if !yield(result, nil) {
					return
				}
			}
			if o.err != nil {
				yield(*new(T), o.err)
				return
			}
		}
	}
}

func (r *Rows) records(yield func(datafile.Record, error) bool) {
	if r.Len() == 0 {
		return
	}
	read := r.file.record
	if !r.generated() {
		read = r.file.index.Scanner().Record
	}
	for i := range r.count {
		if record, err := read(r.number(i)); !yield(record, err) || err != nil {
			return
		}
	}
}
