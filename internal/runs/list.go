package runs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"lockstep/internal/console"
	"lockstep/internal/filelock"
	"lockstep/internal/jsonfile"
	"lockstep/internal/platform"
	"lockstep/internal/statedir"
)

// List is one user's runs on this machine: a folder with a small file for each.
type List struct{ dir string }

// entry is a run's file in the list. It is written once, and locked for as long as the run lives.
type entry struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Kind    string    `json:"kind"`
	Started time.Time `json:"started"`
	Folder  string    `json:"folder,omitempty"` // absolute
}

// UserList returns the list in the user's state folder.
func UserList() (List, error) {
	dir, err := statedir.Join("runs")
	return List{dir}, err
}

func (l List) entryPath(id string) string { return filepath.Join(l.dir, id+".json") }
func (l List) stopPath(id string) string  { return filepath.Join(l.dir, id+".stop") }

// add writes an entry and returns its locked file. The entry gets its name last, so that it is never seen
// half written or unlocked.
func (l List) add(e entry) (*os.File, error) {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return nil, err
	}
	file, err := platform.CreateTemp(l.dir, ".partial-")
	if err != nil {
		return nil, err
	}
	err = errors.Join(json.NewEncoder(file).Encode(e), filelock.Hold(file))
	if err == nil {
		err = platform.Rename(file.Name(), l.entryPath(e.ID))
	}
	if err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	return file, nil
}

// entries returns the oldest first. One that cannot be read is left out.
func (l List) entries() ([]entry, error) {
	files, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("reading the list of runs: %w", err)
	}
	var entries []entry
	for _, file := range files {
		var e entry
		id, isEntry := strings.CutSuffix(file.Name(), ".json")
		if isEntry && jsonfile.Read(l.entryPath(id), &e) == nil && e.ID == id {
			entries = append(entries, e)
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return a.Started.Compare(b.Started) })
	return entries, nil
}

// alive reports whether a process holds the run's lock. The system releases it however that process ends.
func (l List) alive(id string) bool {
	return filelock.IsHeld(l.entryPath(id))
}

func (l List) stopRequested(id string) bool {
	_, err := os.Stat(l.stopPath(id))
	return err == nil
}

// Stop asks the run that name means to stop, waits until it has, and returns how it ended. If ctx ends the
// wait, the request stands.
func (l List) Stop(ctx context.Context, name string, log *console.Console) (Status, error) {
	all, err := l.Statuses()
	if err != nil {
		return Status{}, err
	}
	s, err := all.match(name)
	if err != nil {
		return s, err
	}
	if !s.alive() {
		log.Printf("%s has already ended", s.Name)
		return s, nil
	}
	log.Printf("waiting for %s to stop", s.Name)
	if err := os.WriteFile(l.stopPath(s.ID), nil, 0o600); err != nil {
		return s, err
	}
	if err := poll(ctx, func() bool { return !l.alive(s.ID) }); err != nil {
		return s, err
	}
	_ = os.Remove(l.stopPath(s.ID)) // the run has done that, unless it ended first
	ended, hasFolder := l.status(s.entry)
	if !hasFolder {
		ended.State, ended.Folder = Interrupted, ""
	}
	if ended.State == Killed || ended.State == Failed {
		return ended, fmt.Errorf("the run in %s ended as %s, so its adapter may not be saved", ended.Folder, ended.State)
	}
	return ended, nil
}
