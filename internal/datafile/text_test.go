package datafile

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"lockstep/internal/fixture"
)

func collect(r io.Reader) []string {
	var got []string
	for line, err := range Lines(r, "f") {
		if err != nil {
			got = append(got, err.Error())
		} else {
			got = append(got, fmt.Sprintf("%d %s", line.Number, line.Text))
		}
	}
	return got
}

func TestLinesHoweverSaved(t *testing.T) {
	want := []string{"1 {é🙂\u2028}", "4 b", "5 c"}
	for name, saved := range fixture.SavedForms(t, "{é🙂\u2028}\n\n \t\n b \n\uFEFFc\n") {
		t.Run(name, func(t *testing.T) {
			wantEqual(t, collect(strings.NewReader(saved)), want)
			wantEqual(t, collect(iotest.OneByteReader(strings.NewReader(saved))), want)
		})
	}
	wantEqual(t, collect(strings.NewReader("")), nil)
	wantEqual(t, collect(strings.NewReader("1")), []string{"1 1"})
}

func TestLinesGoOnAfterBadText(t *testing.T) {
	wantEqual(t, collect(strings.NewReader("a\ncaf\xe9\nb")),
		[]string{"1 a", "f:2: the text is not UTF-8: save the file as UTF-8", "3 b"})
}

func TestAFailedReadYieldsNoPartOfALine(t *testing.T) {
	broken := io.MultiReader(strings.NewReader("whole\nhal"), iotest.ErrReader(errors.New("disk failed")))
	wantEqual(t, collect(broken), []string{"1 whole", "f:2: disk failed"})
}

type endless string

func (e endless) Read(p []byte) (int, error) {
	for n := copy(p, e); n < len(p); {
		n += copy(p[n:], p[:n])
	}
	return len(p), nil
}

func TestLineLimit(t *testing.T) {
	var sizes []int
	var last error
	for line, err := range Lines(io.MultiReader(io.LimitReader(endless("x"), maxRecordBytes), strings.NewReader("\n"), endless("x")), "f") {
		sizes, last = append(sizes, len(line.Text)), err
	}
	wantEqual(t, sizes, []int{maxRecordBytes, 0})
	wantError(t, last, "f:2: the line is longer than the limit of 64 MiB")
}

func TestACutWideCharacterIsExplained(t *testing.T) {
	var last error
	for _, err := range Lines(strings.NewReader("\x00\x00"), "notes") {
		last = err
	}
	if last == nil || !strings.Contains(last.Error(), "middle of a character") {
		t.Errorf("got %v", last)
	}
}
