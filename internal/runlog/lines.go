package runlog

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxLine    = 32 << 20
	blockBytes = 64 << 10
)

// logFile is a file of a run as far as it reached when it was opened.
type logFile struct {
	file     *os.File // nil if there is none
	size     int64
	modified time.Time
	err      error // of the first read that failed
}

// line is a whole line. Its text is nil if it is longer than maxLine, and holds only until the next is read.
type line struct {
	start, end int64
	text       []byte
}

func openLog(dir, name string) (*logFile, error) {
	root, err := os.OpenRoot(dir)
	var file *os.File
	if err == nil {
		file, err = root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a pipe would wait for a writer
		_ = root.Close()
	}
	if errors.Is(err, fs.ErrNotExist) {
		return &logFile{}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", dir, err)
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s is not a plain file", filepath.Join(dir, name)), err, file.Close())
	}
	return &logFile{file: file, size: info.Size(), modified: info.ModTime()}, nil
}

// withLog calls use with a log of the run, and also returns any failure to read that.
func withLog(dir, name string, use func(*logFile) error) error {
	log, err := openLog(dir, name)
	if err != nil {
		return err
	}
	defer func() { _ = log.file.Close() }()
	if err := use(log); err != nil {
		return err
	}
	return log.err
}

// forward yields the lines that start in [from, to).
func (l *logFile) forward(from, to int64) iter.Seq[line] {
	return func(yield func(line) bool) {
		if from >= min(to, l.size) {
			return
		}
		// The byte before tells whether from is the start of a line.
		start := max(from-1, 0)
		reader := bufio.NewReaderSize(io.NewSectionReader(l.file, start, l.size-start), int(min(max(to-from, 4096), blockBytes)))
		for start < to {
			text, length, err := readLine(reader, start >= from)
			if err != nil {
				if !errors.Is(err, io.EOF) {
					l.err = err
				}
				return
			}
			if start >= from && !yield(line{start, start + length, text}) {
				return
			}
			start += length
		}
	}
}

func readLine(reader *bufio.Reader, keep bool) (text []byte, length int64, err error) {
	for {
		piece, err := reader.ReadSlice('\n')
		switch length += int64(len(piece)); {
		case !keep || length > maxLine:
			text = nil
		case text == nil && err == nil:
			text = piece
		default:
			text = append(text, piece...)
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return text, length, err
		}
	}
}

// backward yields the lines that start in [from, to), the last first.
func (l *logFile) backward(from, to int64) iter.Seq[line] {
	return func(yield func(line) bool) {
		for end, window := min(to, l.size), int64(blockBytes); end > from; {
			start := max(from, end-window)
			var lines []line
			for next := range l.forward(start, end) {
				lines = append(lines, line{next.start, next.end, bytes.Clone(next.text)})
			}
			for _, next := range slices.Backward(lines) {
				if !yield(next) {
					return
				}
			}
			if end = start; len(lines) == 0 { // inside a long line
				window = min(2*window, maxLine)
			} else {
				window = blockBytes
			}
		}
	}
}

// seek returns an offset such that the lines before it are of earlier steps, and those from it on are not.
func (l *logFile) seek(step int) int64 {
	low, high := int64(0), l.size
	for low < high {
		middle := low + (high-low)/2
		if found, end, ok := l.firstStep(middle, high); ok && found < step {
			low = end
		} else {
			high = middle
		}
	}
	return low
}

// firstStep returns the step and the end of the first sound line that starts in [from, to).
func (l *logFile) firstStep(from, to int64) (step int, end int64, ok bool) {
	for next := range l.forward(from, to) {
		if step := stepOf(next.text); step > 0 {
			return step, next.end, true
		}
	}
	return 0, 0, false
}

// stepOf returns 0 for a damaged line. It checks all of one, since damage could have joined two.
func stepOf(text []byte) int {
	var head struct {
		Step int `json:"step"`
	}
	if decode(text, &head) != nil {
		return 0
	}
	return max(head.Step, 0)
}

var lenient = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

func decode(text []byte, target any) error {
	return jsonv2.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), target, lenient)
}
