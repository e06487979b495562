package datafile

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"lockstep/internal/platform"
)

// A spool is a file without a name, made on first use, for what cannot be read in place. The system
// frees it however the process ends.
type spool struct {
	beside string // a data file, whose folder is the last disk to try

	mutex  sync.Mutex
	file   *os.File
	writer *bufio.Writer
	size   int64
}

// append returns the offset of text.
func (s *spool) append(text []byte) (int64, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.file == nil {
		file, err := createUnnamed(spoolFolders(s.beside))
		if err != nil {
			return 0, fmt.Errorf("cannot make a temporary file to unpack the data into (%w): set TMPDIR to a folder on disk", err)
		}
		s.file, s.writer = file, bufio.NewWriterSize(file, windowBytes)
	}
	offset := s.size
	n, err := s.writer.Write(text)
	s.size += int64(n)
	return offset, s.explain(err)
}

func (s *spool) Write(text []byte) (int, error) {
	if _, err := s.append(text); err != nil {
		return 0, err
	}
	return len(text), nil
}

func (s *spool) flush() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.file == nil {
		return nil
	}
	return s.explain(s.writer.Flush())
}

func (s *spool) explain(err error) error {
	if err == nil {
		return nil
	}
	if cause := errors.Unwrap(err); cause != nil { // without the name of a file that nobody can see
		err = cause
	}
	return fmt.Errorf("cannot unpack the data into %s (%w): free some space, set TMPDIR to a folder on another disk, "+
		"or save the data as plain JSON Lines, which needs no room", filepath.Dir(s.file.Name()), err)
}

func (s *spool) ReadAt(p []byte, offset int64) (int, error) {
	if err := s.flush(); err != nil {
		return 0, err
	}
	return s.file.ReadAt(p, offset)
}

func (s *spool) close() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.file == nil {
		return nil
	}
	return s.file.Close()
}

// spoolFolders lists the folders to try. One that is held in memory, as /tmp often is, comes last.
func spoolFolders(beside string) []string {
	folders := []string{os.TempDir(), "/var/tmp"}
	if cache, err := os.UserCacheDir(); err == nil {
		folders = append(folders, cache)
	}
	return append(slices.DeleteFunc(append(folders, filepath.Dir(beside)), inMemory), os.TempDir())
}

func createUnnamed(folders []string) (file *os.File, err error) {
	for _, folder := range folders {
		if file, err = platform.CreateTemp(folder, ".lockstep-data-"); err != nil {
			continue
		}
		if err = os.Remove(file.Name()); err == nil {
			return file, nil
		}
		err = errors.Join(err, file.Close())
	}
	return nil, err
}
