package datafile

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

// FuzzText checks that any bytes read alike however they arrive, and that the JSON and CSV readers
// agree with the standard library's on all that those accept.
func FuzzText(f *testing.F) {
	for _, name := range []string{"frame.jsonl", "frame.indented.json", "frame.index.tsv", "frame.excel.csv", "frame.unicode.txt"} {
		f.Add([]byte(stored(f, name)))
	}
	f.Add([]byte(zipped(f, "{}\n")))
	f.Add([]byte("{\"a\":[\n{}\n]}\r{\"b\":\"\\\\\"}{\"c\":1,\n"))
	f.Add([]byte("sep=,\n,a,b\n\"1\r\n\",\"\"\"\",\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		if bytes.HasPrefix(content, []byte(parquetMagic)) {
			return
		}
		for _, name := range []string{"f", "f.csv"} {
			wantEqual(t, transcript(iotest.OneByteReader(bytes.NewReader(content)), name), transcript(bytes.NewReader(content), name))
			checkRecords(t, content, name)
		}
		wantEqual(t, collect(iotest.OneByteReader(bytes.NewReader(content))), collect(bytes.NewReader(content)))
		if utf8.Valid(content) {
			compareJSON(t, content)
			compareCells(t, content)
		}
	})
}

// checkRecords checks that a record which claims to stand in the file does, and that others are JSON.
func checkRecords(t *testing.T, content []byte, name string) {
	line := 1
	_ = readAny(bytes.NewReader(content), name, &output{
		fault: func(int, error) error { return nil },
		record: func(record Record, offset int64) error {
			inPlace := offset == nowhere || bytes.HasPrefix(content[offset:], record.JSON) && record.Line == 1+lineEnds(content[:offset])
			if !inPlace || record.Line < line || len(record.JSON) == 0 || !utf8.Valid(record.JSON) || record.Cells && !json.Valid(record.JSON) {
				t.Errorf("line %d, offset %d: %q", record.Line, offset, record.JSON)
			}
			line = record.Line
			return nil
		},
	})
}

func compareJSON(t *testing.T, content []byte) {
	var want []json.RawMessage
	if json.Unmarshal(content, &want) != nil {
		for decoder := json.NewDecoder(bytes.NewReader(content)); ; {
			var value json.RawMessage
			if err := decoder.Decode(&value); err == io.EOF {
				break
			} else if err != nil {
				return
			}
			want = append(want, value)
		}
	}
	if len(want) == 0 || slices.ContainsFunc(want, func(value json.RawMessage) bool { return value[0] != '{' }) {
		return
	}
	var got []json.RawMessage
	for record, err := range Stream(bytes.NewReader(content), "f") {
		if err != nil && (strings.Contains(err.Error(), "appears twice") || strings.Contains(err.Error(), "nested deeper")) {
			return
		}
		must(t, err)
		got = append(got, record.JSON)
	}
	wantEqual(t, got, want)
}

func compareCells(t *testing.T, content []byte) {
	reference := csv.NewReader(bytes.NewReader(content))
	reference.FieldsPerRecord = -1
	want, err := reference.ReadAll()
	if err != nil || bytes.ContainsAny(content, "\r"+byteOrderMark) || len(content) >= maxColumns {
		return
	}
	var got [][]string
	for reader := (cellReader{cursor: newCursor(bytes.NewReader(content)), separator: ','}); len(reader.peek(1)) > 0; {
		if reader.skip("\n") {
			continue
		}
		row, err := reader.row()
		must(t, err)
		var cells []string
		for _, cell := range row {
			cells = append(cells, string(cell))
		}
		got = append(got, cells)
	}
	wantEqual(t, got, want)
}

func FuzzParquet(f *testing.F) {
	for _, name := range []string{"chat.default", "chat.groups", "chat.pages", "chat.v2", "chat.lz4", "types.default", "spark.int96", "faults"} {
		f.Add([]byte(stored(f, name+".parquet")[len(parquetMagic):]))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		for record, err := range Stream(strings.NewReader(parquetMagic+string(content)), "f") {
			if err == nil && (!json.Valid(record.JSON) || !utf8.Valid(record.JSON) || record.JSON[0] != '{') {
				t.Fatalf("row %d is %q", record.Line, record.JSON)
			}
			if record.Line > 1000 { // a few bytes can rightly hold millions of nulls
				return
			}
		}
	})
}
