package metrics

import (
	"bufio"
	"encoding/json"
	"errors"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// Marks says where each log ended after a step's lines, but before the evaluations that follow that step.
type Marks map[string]Mark

// Mark is an offset in a log, with a checksum of the bytes just before it that tells whether the log was edited.
type Mark struct {
	Bytes int64  `json:"bytes"`
	Tail  uint32 `json:"tail_crc32"`
}

const tailBytes = 1024

var logFiles = [...]string{EpisodesFile, StepsFile, EvalsFile}

// eachLog visits the logs that exist in dir.
func eachLog(dir string, flag int, visit func(name string, log *os.File) error) error {
	for _, name := range logFiles {
		log, err := os.OpenFile(filepath.Join(dir, name), flag, 0)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		if err := errors.Join(visit(name, log), log.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Ends returns the present ends of the logs in dir.
func Ends(dir string) (Marks, error) {
	marks := Marks{}
	err := eachLog(dir, os.O_RDONLY, func(name string, log *os.File) error {
		size, err := log.Seek(0, io.SeekEnd)
		if err == nil {
			marks[name], err = markAt(log, size)
		}
		return err
	})
	return marks, err
}

func markAt(log *os.File, offset int64) (Mark, error) {
	tail := make([]byte, max(min(offset, tailBytes), 0))
	_, err := log.ReadAt(tail, offset-int64(len(tail)))
	return Mark{Bytes: offset, Tail: crc32.ChecksumIEEE(tail)}, err
}

// Sync puts the logs in dir on the disk.
func Sync(dir string) error {
	return eachLog(dir, os.O_WRONLY, func(_ string, log *os.File) error { return log.Sync() })
}

// Rewind cuts the logs in dir back to the marks of a step. It returns the names of those that were edited or
// removed since then. They keep what they still have from before the marks.
func Rewind(dir string, step int, marks Marks) (edited []string, err error) {
	intact := map[string]bool{}
	err = eachLog(dir, os.O_RDWR, func(name string, log *os.File) error {
		mark, err := markAt(log, marks[name].Bytes)
		if intact[name] = err == nil && mark == marks[name]; !intact[name] {
			last := step
			if name == EvalsFile {
				last--
			}
			if mark.Bytes, err = endOfStep(log, last); err != nil {
				return err
			}
		}
		if size, err := log.Seek(0, io.SeekEnd); err != nil || size == mark.Bytes {
			return err
		}
		return log.Truncate(mark.Bytes)
	})
	for _, name := range logFiles {
		if marks[name].Bytes > 0 && !intact[name] {
			edited = append(edited, name)
		}
	}
	return edited, err
}

// endOfStep returns the offset of the first line that is unfinished or belongs to a later step.
func endOfStep(log io.Reader, step int) (offset int64, err error) {
	for lines := bufio.NewReader(log); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return offset, nil
		}
		var entry struct {
			Step int `json:"step"`
		}
		if err != nil || json.Unmarshal(line, &entry) == nil && entry.Step > step {
			return offset, err
		}
		offset += int64(len(line))
	}
}
