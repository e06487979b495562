package datafile

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"lockstep/internal/fixture"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantEqual[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%#v\nwant\n%#v", got, want)
	}
}

func wantError(t testing.TB, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got the error %v, want one with %q", err, part)
	}
}

func zipped(t testing.TB, text string) string {
	t.Helper()
	var archive bytes.Buffer
	writer := gzip.NewWriter(&archive)
	_, err := io.WriteString(writer, text)
	must(t, err)
	must(t, writer.Close())
	return archive.String()
}

func stored(t testing.TB, name string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join("testdata", name))
	must(t, err)
	return string(content)
}

func openSaved(t testing.TB, name, content string) *File {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	file, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, file.Close()) })
	return file
}

func allRecords(t testing.TB, records iter.Seq2[Record, error]) (all []Record) {
	t.Helper()
	for record, err := range records {
		must(t, err)
		all = append(all, record)
	}
	return all
}

// rowsOf decodes a file's records, and checks that Read finds each again.
func rowsOf(t testing.TB, name, content string) (rows []any) {
	t.Helper()
	file := openSaved(t, name, content)
	for _, record := range allRecords(t, file.Records()) {
		again, err := file.Read(record.Place)
		must(t, err)
		wantEqual(t, string(again), string(record.JSON))
		decoder := json.NewDecoder(bytes.NewReader(again))
		decoder.UseNumber()
		var row any
		must(t, decoder.Decode(&row))
		rows = append(rows, row)
	}
	return rows
}

// transcript has an entry for each record and each error.
func transcript(r io.Reader, name string) (got []string) {
	for record, err := range Stream(r, name) {
		if err != nil {
			got = append(got, err.Error())
		} else {
			got = append(got, fmt.Sprintf("%d %s", record.Line, record.JSON))
		}
	}
	return got
}

// wantTranscript takes the start of each entry.
func wantTranscript(t *testing.T, name, content string, want ...string) {
	t.Helper()
	if got := transcript(strings.NewReader(content), name); !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("%.200q gave\n%.300q\nwant\n%q", content, got, want)
	}
}

func TestStoredTablesReadLikeTheirRows(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.*.*")
	must(t, err)
	wantEqual(t, len(paths), 14)
	for _, path := range paths {
		name := filepath.Base(path)
		t.Run(name, func(t *testing.T) {
			stem, _, _ := strings.Cut(name, ".")
			want := rowsOf(t, "clean", stored(t, stem+".jsonl"))
			wantEqual(t, len(want), strings.Count(stored(t, stem+".jsonl"), "\n"))
			wantEqual(t, rowsOf(t, name, stored(t, name)), want)
			wantEqual(t, rowsOf(t, name+".gz", zipped(t, stored(t, name))), want)
			wantEqual(t, rowsOf(t, "unnamed", stored(t, name)), want)
		})
	}
}

func TestRecordsHoweverSaved(t *testing.T) {
	want := rowsOf(t, "clean", stored(t, "frame.jsonl"))
	for _, name := range []string{"frame.jsonl", "frame.indented.json", "frame.index.csv", "frame.index.tsv"} {
		for form, saved := range fixture.SavedForms(t, "\n"+stored(t, name)) {
			t.Run(name+" "+form, func(t *testing.T) {
				wantEqual(t, rowsOf(t, name, saved), want)
				wantEqual(t, rowsOf(t, name, zipped(t, saved[:21])+zipped(t, saved[21:])), want)
			})
		}
	}
}

func TestRecordsLongerThanTheWindow(t *testing.T) {
	text := strings.Repeat(`é"\`, windowBytes)
	quoted, err := json.Marshal(text)
	must(t, err)
	want := []any{map[string]any{"a": text}, map[string]any{"a": "b"}}
	wantEqual(t, rowsOf(t, "f", `{"a":`+string(quoted)+"}\n"+`{"a":"b"}`), want)
	wantEqual(t, rowsOf(t, "f.csv", "a\n\""+strings.ReplaceAll(text, `"`, `""`)+"\"\nb"), want)
}

func TestWhatIsNotDataIsNamed(t *testing.T) {
	for content, want := range map[string]string{
		"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n": "f.csv:1: this is a Git LFS pointer",
		"\n <!DOCTYPE html>\n<html>":                                         "f.csv:2: this is a web page",
		"PK\x03\x04\x14\x00":                                                 "f.csv: this is a zip archive or a spreadsheet",
		"\x28\xb5\x2f\xfd":                                                   "f.csv: this is compressed with zstd",
		zipped(t, zipped(t, "{}")):                                           "f.csv: this is compressed twice",
		zipped(t, "train"+strings.Repeat("\x00", 252)+"ustar\x00"):           "f.csv:1: this is a tar archive",
		strings.Repeat("\x00", 4096):                                         "f.csv:1: this is a binary or damaged file",
	} {
		wantTranscript(t, "f.csv", content, want)
	}
	wantTranscript(t, "f.csv", "")
	wantTranscript(t, "f.jsonl", byteOrderMark+" \r\n")
}

func TestACutOrDamagedArchiveIsAnError(t *testing.T) {
	for _, name := range []string{"frame.jsonl", "frame.indented.json", "frame.index.csv"} {
		archive := zipped(t, stored(t, name))
		whole := transcript(strings.NewReader(archive), name)
		for size := len(gzipMagic); size < len(archive); size++ {
			got := transcript(strings.NewReader(archive[:size]), name)
			wantEqual(t, got[:len(got)-1], whole[:len(got)-1])
			wantError(t, fmt.Errorf("%s", got[len(got)-1]), "the gzip file is cut short")
		}
		got := transcript(strings.NewReader(archive[:len(archive)-8]+"checksum"), name)
		wantError(t, fmt.Errorf("%s", got[len(got)-1]), "the gzip file is damaged")
	}
}

func TestAnArchiveMayNotExpandForEver(t *testing.T) {
	archive, err := newGzipReader(strings.NewReader(zipped(t, strings.Repeat("{}\n", 100_000))))
	must(t, err)
	archive.expanded = freeExpansion
	_, err = io.Copy(io.Discard, archive)
	wantError(t, err, "expands past the limit of 4 GiB and 100 times its size")
}

func TestAChangedFileNeverGivesOtherRows(t *testing.T) {
	const before, edited = `{"a":1}` + "\n", `{"a":2}` + "\n"
	for change, c := range map[string]struct {
		apply   func(path string) error
		refused bool
	}{
		"edited":   {func(path string) error { return os.WriteFile(path, []byte(edited), 0o600) }, true},
		"emptied":  {func(path string) error { return os.Truncate(path, 0) }, true},
		"appended": {func(path string) error { return os.WriteFile(path, []byte(before+edited), 0o600) }, false},
		"replaced": {func(path string) error { return os.Rename(openSaved(t, "new", edited).path, path) }, false},
	} {
		t.Run(change, func(t *testing.T) {
			file := openSaved(t, "f", before)
			place := allRecords(t, file.Records())[0].Place
			must(t, c.apply(file.path))
			text, err := file.Read(place)
			if c.refused {
				wantError(t, err, "f: the file changed while it was in use")
			} else {
				wantEqual(t, string(text)+"\n", before)
			}
		})
	}
}

func TestAFileThatIsStillBeingWrittenIsAnError(t *testing.T) {
	file := openSaved(t, "f", "{}\n")
	var last error
	for _, last = range file.Records() {
		must(t, os.WriteFile(file.path, []byte("{}\n{}\n"), 0o600))
	}
	wantError(t, last, "f: the file changed while it was being read")
}

func TestReadDuringRecords(t *testing.T) {
	file := openSaved(t, "f", zipped(t, stored(t, "chat.jsonl")))
	var readers sync.WaitGroup
	for record, err := range file.Records() {
		must(t, err)
		readers.Go(func() {
			text, _ := file.Read(record.Place)
			wantEqual(t, text, record.JSON)
		})
	}
	readers.Wait()
}

func TestAPipeIsReadOnce(t *testing.T) {
	reader, writer, err := os.Pipe()
	must(t, err)
	file, err := Open(fmt.Sprint("/dev/fd/", reader.Fd()))
	must(t, err)
	_, err = io.WriteString(writer, stored(t, "frame.pandas.parquet"))
	must(t, err)
	must(t, writer.Close())
	text, err := file.Read(allRecords(t, file.Records())[0].Place)
	must(t, err)
	wantEqual(t, string(text), `{"question":"plain","answer":"0"}`)
	for _, err = range file.Records() {
		continue
	}
	wantError(t, err, "a pipe can be read only once")
	must(t, file.Close())
	must(t, reader.Close())
}
