package project

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"io/fs"

	"lockstep/internal/datafile"
)

// A dataFile is an open file and the index of its good rows.
type dataFile struct {
	path   string
	schema schema
	file   *datafile.File
	index  *datafile.Index // its tags are the rows' fingerprints
	kinds  kinds

	// An environment's own tasks are in memory, and have a path but no file.
	made []json.RawMessage
	seed maphash.Seed
}

func (f *dataFile) record(number int) (datafile.Record, error) {
	if f.made != nil {
		return datafile.Record{Line: number + 1, JSON: f.made[number]}, nil
	}
	return f.index.Record(number)
}

func (f *dataFile) close() error { return errors.Join(f.index.Close(), f.file.Close()) }

// A checked is what a chunk of records came to.
type checked struct {
	rows     []checkedRow
	misspelt []misspelling
	mapped   map[string]bool // the fields whose column of data.columns was found
}

type checkedRow struct {
	read
	row         Row
	faults      []error
	fingerprint uint64
	kind        string
}

// readFile indexes the good rows of a file and reports the others, in the file's order. It returns nil for a
// file that cannot be opened.
func (p *Project) readFile(path string, problems *Problems) *Rows {
	file, err := datafile.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s does not exist: data files are looked for in the project's folder", path)
	}
	if err != nil {
		problems.Add("", err)
		return nil
	}
	f := &dataFile{path: path, schema: schemaOf(p.Config), file: file, index: file.NewIndex()}
	before := problems.count
	misspelt, err := f.load(p.seed, problems)
	if err != nil {
		problems.Add("", err)
	}
	for _, m := range misspelt {
		p.notice("%s", m)
	}
	if f.index.Len() == 0 && problems.count == before {
		problems.Add(path, errors.New("the file has no rows"))
	}
	return &Rows{file: f, count: f.index.Len()}
}

func (f *dataFile) load(seed maphash.Seed, problems *Problems) ([]misspelling, error) {
	var misspelt misspellings
	mapped := map[string]bool{}
	for chunk := range inParallel(f.file.Records(), func(records []read) checked { return f.check(records, seed) }) {
		for i := range chunk.rows {
			if err := f.add(&chunk.rows[i], problems); err != nil {
				return nil, err
			}
		}
		misspelt.merge(chunk.misspelt)
		for field := range chunk.mapped {
			mapped[field] = true
		}
	}
	if f.index.Len() == 0 {
		return misspelt.found, nil
	}
	return misspelt.found, f.schema.checkFound(f.path, mapped)
}

func (f *dataFile) check(records []read, seed maphash.Seed) checked {
	parser := rowParser{schema: f.schema}
	rows := make([]checkedRow, len(records))
	for i, record := range records {
		c := &rows[i]
		c.read, c.row = record, Row{File: f.path, Line: record.Line}
		if c.err != nil {
			continue
		}
		if c.faults = parser.check(&c.row, record.Record); len(c.faults) == 0 {
			c.fingerprint, c.kind = fingerprint(&c.row, seed), kindOf(&c.row, f.schema.datasetType)
		}
	}
	return checked{rows, parser.misspelt.found, parser.found}
}

// add indexes a row or reports it. After an error of its own, no more can be added.
func (f *dataFile) add(c *checkedRow, problems *Problems) error {
	if c.err != nil {
		problems.Add("", c.err)
		return nil //nolint:nilerr // it is one row's, and has been reported
	}
	for _, err := range c.faults {
		problems.Add(c.row.Position(), err)
	}
	if len(c.faults) > 0 {
		return nil
	}
	if err := f.kinds.add(c.kind, &c.row); err != nil {
		return err
	}
	return f.index.Add(c.Record, c.fingerprint)
}
