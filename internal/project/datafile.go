package project

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"

	"golang.org/x/sync/errgroup"
)

// chunkBytes is about how much of a data file one goroutine parses at a time.
const chunkBytes = 256 << 10

// A chunk is a run of lines, and then what they came to.
type chunk struct {
	lines    []Line
	size     int
	rows     []Row
	faults   []fault
	misspelt []misspelling
}

type fault struct {
	position string
	err      error
}

// readRows returns the good rows of a file and reports the others, in the file's order. With an
// unknown dataset type it checks what all types share.
func readRows(path, datasetType string, problems *Problems) ([]Row, []misspelling) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%s does not exist: data files are looked for in the project's folder", path)
	}
	if err != nil {
		problems.Add("", err)
		return nil, nil
	}
	defer func() { _ = file.Close() }()
	chunks := parseChunks(file, path, datasetType)
	count, before := 0, problems.count
	for _, c := range chunks {
		count += len(c.rows)
		for _, f := range c.faults {
			problems.Add(f.position, f.err)
		}
	}
	if count == 0 && problems.count == before {
		problems.Add(path, errors.New("the file has no rows"))
	}
	rows := make([]Row, 0, count)
	var misspelt misspellings
	for _, c := range chunks {
		rows = append(rows, c.rows...)
		misspelt.merge(c.misspelt)
	}
	return rows, misspelt.found
}

// parseChunks reads on one core and parses on all.
func parseChunks(r io.Reader, path, datasetType string) []*chunk {
	var (
		chunks  []*chunk
		parsing errgroup.Group
	)
	parsing.SetLimit(runtime.GOMAXPROCS(0))
	current := &chunk{}
	flush := func() {
		full := current
		chunks, current = append(chunks, full), &chunk{}
		parsing.Go(func() error { full.parse(path, datasetType); return nil })
	}
	for line, err := range Lines(r, path) {
		if err == nil && len(chunks) == 0 && len(current.lines) == 0 && !looksLikeLines(line.Text) {
			current.faults = append(current.faults, fault{fmt.Sprint(path, ":", line.Number), errNotLines})
			break
		}
		// A chunk's faults of reading come before those of its lines, which keeps the file's order.
		if err != nil && len(current.lines) > 0 || current.size >= chunkBytes {
			flush()
		}
		if err != nil {
			current.faults = append(current.faults, fault{"", err})
			continue
		}
		current.lines = append(current.lines, line)
		current.size += len(line.Text)
	}
	flush()
	_ = parsing.Wait() // faults are in the chunks
	return chunks
}

var errNotLines = errors.New("this is not JSON Lines: write each row as one JSON object on one line " +
	"(`jq -c` does, or `jq -c '.[]'` for a list)")

// looksLikeLines spots a JSON list or indented JSON by its first line, which spares a message for
// every later one.
func looksLikeLines(first []byte) bool {
	return first[0] != '[' && !bytes.Equal(first, []byte("{"))
}

func (c *chunk) parse(path, datasetType string) {
	parser := rowParser{datasetType: datasetType}
	c.rows = make([]Row, 0, len(c.lines))
	for _, line := range c.lines {
		row := Row{File: path, Line: line.Number}
		faults := parser.parse(&row, line.Text)
		for _, err := range faults {
			c.faults = append(c.faults, fault{row.Position(), err})
		}
		if len(faults) == 0 {
			c.rows = append(c.rows, row)
		}
	}
	c.lines, c.misspelt = nil, parser.misspelt.found
}
