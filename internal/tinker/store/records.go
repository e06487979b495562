package store

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"lockstep/internal/jsonfile"
	"lockstep/internal/staging"
)

// record is a session, a run or a checkpoint.
type record interface {
	file() string // its name in recordsDir
}

// envelope is a record's file. The checksum is inside it, so that one rename replaces both.
type envelope struct {
	Sum    string          `json:"sha256"` // of the record without white space
	Record json.RawMessage `json:"record"`
}

func recordFile(kind, id string) string {
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%s-%x.json", kind, sum[:16])
}

func (s Session) file() string    { return recordFile("session", s.ID) }
func (r Run) file() string        { return recordFile("run", r.ID) }
func (c Checkpoint) file() string { return recordFile("checkpoint", c.Path.String()) }

func sumOf(text json.RawMessage) (string, error) {
	var compact bytes.Buffer
	err := json.Compact(&compact, text)
	return fmt.Sprintf("%x", sha256.Sum256(compact.Bytes())), err
}

func (s *Store) write(r record) (err error) {
	if s.closed {
		return errClosed
	}
	var e envelope
	if e.Record, err = jsonfile.Encode(r); err != nil {
		return err
	}
	if e.Sum, err = sumOf(e.Record); err != nil {
		return err
	}
	return writeJSON(filepath.Join(s.dir, recordsDir), r.file(), e)
}

// writeJSON adds or replaces a file in dir, in one step.
func writeJSON(dir, name string, value any) error {
	text, err := jsonfile.Encode(value)
	if err != nil {
		return err
	}
	return staging.Folder(dir, func(temporary string) error { return os.WriteFile(filepath.Join(temporary, name), text, 0o600) })
}

func (s *Store) erase(r record) error {
	if s.closed {
		return errClosed
	}
	return staging.Remove(filepath.Join(s.dir, recordsDir, r.file()))
}

func (s *Store) readRecords() error {
	dir := filepath.Join(s.dir, recordsDir)
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err := s.readRecord(filepath.Join(dir, entry.Name()))
		if errors.Is(err, fs.ErrPermission) {
			return err
		}
		if err != nil {
			s.damaged = append(s.damaged, fmt.Errorf("a damaged record is left out, so restore or remove it: %w", err))
		}
	}
	for _, c := range s.checkpoints {
		s.touch(c.Path.Run, c.Time)
	}
	return err
}

func (s *Store) readRecord(path string) error {
	switch kind, _, _ := strings.Cut(filepath.Base(path), "-"); kind {
	case "session":
		return read(path, func(session Session) { s.sessions[session.ID] = session })
	case "run":
		return read(path, func(r Run) { s.runs[r.ID] = r })
	case "checkpoint":
		return read(path, func(c Checkpoint) {
			s.checkpoints[c.Path] = c
			s.references[c.Folder]++
		})
	}
	return nil
}

func read[R record](path string, add func(R)) error {
	var e envelope
	if err := jsonfile.ReadSmall(path, &e); err != nil {
		return err
	}
	if sum, err := sumOf(e.Record); err != nil || sum != e.Sum {
		return fmt.Errorf("%s does not match its checksum", path)
	}
	var r R
	if err := json.Unmarshal(e.Record, &r); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if r.file() != filepath.Base(path) {
		return fmt.Errorf("%s should be named %s", path, r.file())
	}
	add(r)
	return nil
}

// removeOrphans removes the weights that a kill left without a record, unless a damaged one may name them.
func (s *Store) removeOrphans() error {
	if len(s.damaged) > 0 {
		return nil
	}
	entries, err := os.ReadDir(filepath.Join(s.dir, weightsDir))
	for _, entry := range entries {
		if s.references[entry.Name()] == 0 {
			err = errors.Join(err, staging.Remove(s.folder(entry.Name())))
		}
	}
	return err
}
