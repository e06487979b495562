package trace

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/datafile"
)

// maxBytes limits a line, a JSON file, and the rollouts of one file that are held at once.
const maxBytes = 64 << 20

// damaged words an error about a line that is passed over.
func damaged(where string, err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		err = fmt.Errorf("%s cannot be a JSON %s", cmp.Or(wrong.Field, "a line"), wrong.Value)
	}
	return fmt.Errorf("%s: passed over: %w", where, err)
}

func isDocument(path string) bool { return strings.EqualFold(filepath.Ext(path), ".json") }

// records streams a file as it is now, however it was saved.
func (s Source) records(path, place string) iter.Seq[record] {
	return func(yield func(record) bool) {
		file, err := os.Open(path)
		if err != nil {
			s.Warn(err)
			return
		}
		defer file.Close()
		lines := datafile.Lines
		if isDocument(path) {
			lines = documentLines
		}
		for line, err := range lines(file, path) {
			if err != nil {
				s.Warn(err)
			} else if r, err := parse(line.Text, Origin{Path: path, Place: place, Line: line.Number}); err != nil {
				s.Warn(damaged(fmt.Sprintf("%s:%d", path, line.Number), err))
			} else if !yield(r) {
				return
			}
		}
	}
}

// documentLines gives a whole file as its first line, because a dump may be indented.
func documentLines(file io.Reader, path string) iter.Seq2[datafile.Line, error] {
	return func(yield func(datafile.Line, error) bool) {
		var text []byte
		decoded, err := datafile.AsUTF8(file)
		if err == nil {
			text, err = io.ReadAll(io.LimitReader(decoded, maxBytes+1))
		}
		if len(text) > maxBytes {
			err = errTooLong
		}
		if err != nil {
			err = damaged(path, err)
		}
		yield(datafile.Line{Number: 1, Text: bytes.TrimPrefix(text, byteOrderMark)}, err)
	}
}

// Rollouts streams whole rollouts, file by file.
func (s Source) Rollouts(yield func(*Rollout) bool) {
	for p := range s.parts {
		if p.log != nil && !gather(p.log.readOn, yield) {
			return
		}
		for _, path := range p.files {
			if !gather(s.records(path, p.place), yield) {
				return
			}
		}
	}
}

// gather builds the rollouts of one file. Any of them may grow until the file ends, so those that
// have finished are let go before that only to bound the memory.
func gather(records iter.Seq[record], yield func(*Rollout) bool) bool {
	var order []*Rollout
	open, held := map[Origin]*Rollout{}, 0
	release := func(all bool) bool {
		for _, r := range order {
			if begun := len(r.Trajectories) > 0; all || !begun || r.Root().Finished {
				delete(open, r.Origin)
				if begun && !yield(r) {
					return false
				}
			}
		}
		order, held = slices.DeleteFunc(order, func(r *Rollout) bool { return open[r.Origin] == nil }), 0
		return true
	}
	for r := range records {
		if r.whole != nil {
			if !yield(r.whole) {
				return false
			}
			continue
		}
		at := r.event.Origin
		if open[at] == nil {
			open[at] = &Rollout{Origin: at}
			order = append(order, open[at])
		}
		open[at].Apply(r.event)
		if held += r.event.Size(); held > maxBytes && !release(false) {
			return false
		}
	}
	return release(true)
}

// Load reads one rollout again.
func Load(at Origin) (*Rollout, error) {
	s := Source{Warn: func(error) {}} // the first reading has named the damage
	records := s.records(at.Path, at.Place)
	if at.InLog {
		records = (&cursor{at: at, offset: at.Offset, lastStep: math.MaxInt, warn: s.Warn}).readOn
	}
	var found *Rollout
	gather(records, func(r *Rollout) bool {
		if r.Origin == at {
			found = r
		}
		return found == nil && !at.InLog
	})
	if found == nil {
		return nil, fmt.Errorf("%s no longer holds the rollout %s", at.Path, at.ID)
	}
	return found, nil
}
