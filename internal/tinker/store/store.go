package store

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"lockstep/internal/filelock"
	"lockstep/internal/jsonfile"
	"lockstep/internal/staging"
	"lockstep/lora"
)

// The causes of errors that trying again does not cure.
var (
	ErrNotFound = errors.New("was not found")
	ErrExists   = errors.New("exists already")
	ErrInvalid  = errors.New("is not valid")
	ErrLimit    = errors.New("is over a limit")
	ErrDamaged  = errors.New("is damaged")
)

var errClosed = errors.New("the server's state is closed")

// version changes when an older program would misread the folder.
const version = 1

const (
	headerFile = "state.json"
	lockFile   = "lock"
	recordsDir = "records"
	weightsDir = "weights"
)

// Base is the model that the weights adapt.
type Base struct {
	Name   string      `json:"name"`
	Digest string      `json:"digest"` // of its weights; the name may change while this stays
	Sites  []lora.Site `json:"-"`
}

// header is state.json.
type header struct {
	Version int    `json:"version"`
	Base    Base   `json:"base_model"`
	Salt    string `json:"salt"`
}

// Store is an open state folder.
type Store struct {
	dir     string
	base    Base
	salt    string
	lock    *os.File
	damaged []error
	limits  limits

	mutex       sync.Mutex
	closed      bool
	expiry      *time.Timer
	sessions    map[string]Session
	runs        map[string]Run
	checkpoints map[Path]Checkpoint
	references  map[string]int // to each folder of weights, from checkpoints and from reads in progress
}

// Open opens the state in dir, which it starts if dir is missing or empty.
func Open(dir string, base Base) (*Store, error) {
	// Before the lock, whose file would change a folder that is refused.
	if _, err := readHeader(dir, base); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := filelock.Try(filepath.Join(dir, lockFile))
	if errors.Is(err, filelock.ErrHeld) {
		return nil, fmt.Errorf("another server is using %s: stop it, or give another folder with --state", dir)
	}
	if err != nil {
		return nil, err
	}
	s := &Store{
		dir: dir, base: base, lock: lock, limits: limits{sessions: maxSessions, runs: maxRuns, checkpoints: maxCheckpoints},
		sessions: map[string]Session{}, runs: map[string]Run{}, checkpoints: map[Path]Checkpoint{}, references: map[string]int{},
	}
	if err := s.start(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	s.expire()
	return s, nil
}

func (s *Store) start() error {
	h, err := readHeader(s.dir, s.base)
	if err != nil {
		return err
	}
	if h.Version == 0 {
		h = header{Version: version, Base: s.base, Salt: rand.Text()}
		if err := writeJSON(s.dir, headerFile, h); err != nil {
			return err
		}
	}
	s.salt = h.Salt
	for _, name := range []string{".", recordsDir, weightsDir} {
		dir := filepath.Join(s.dir, name)
		if err := errors.Join(os.MkdirAll(dir, 0o700), staging.Sweep(dir)); err != nil {
			return err
		}
	}
	if err := s.readRecords(); err != nil {
		return err
	}
	return s.removeOrphans()
}

// readHeader returns a zero header for a folder that can be started.
func readHeader(dir string, base Base) (h header, err error) {
	path := filepath.Join(dir, headerFile)
	// The version comes first, because a newer header need not have this one's fields.
	var declared struct {
		Version int `json:"version"`
	}
	switch err := jsonfile.ReadSmall(path, &declared); {
	case errors.Is(err, fs.ErrNotExist):
		return h, checkEmpty(dir)
	case err != nil:
		return h, err
	case declared.Version > version:
		return h, fmt.Errorf("%s has version %d, but this lockstep reads up to version %d: use the lockstep that wrote it, or a newer one",
			path, declared.Version, version)
	}
	switch err := jsonfile.ReadSmall(path, &h); {
	case err != nil:
		return h, err
	case h.Version < 1 || h.Salt == "":
		return h, fmt.Errorf("%s is not the state of a lockstep server: give another folder with --state", path)
	case h.Base.Digest != base.Digest:
		return h, fmt.Errorf("%s holds adapters for %q, whose weights are not those of %q: serve that model, or give another folder with --state",
			dir, h.Base.Name, base.Name)
	}
	return h, nil
}

func checkEmpty(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		// The top of a mounted disk has lost+found.
		if name := entry.Name(); name != lockFile && name != "lost+found" && !staging.IsLeftover(name) {
			return fmt.Errorf("%s holds %q but no %s, so it is not a server's state: give a new or empty folder with --state", dir, name, headerFile)
		}
	}
	return err
}

// Close lets another process open the folder.
func (s *Store) Close() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return nil
	}
	s.closed = true
	s.expiry.Stop()
	return s.lock.Close()
}

// Model returns the name of the base model.
func (s *Store) Model() string { return s.base.Name }

// Scratch returns a folder on the same disk, for temporary files. Those left behind go at the next start.
func (s *Store) Scratch() string { return filepath.Join(s.dir, weightsDir) }

// Damaged returns what is wrong with each record that Open had to leave out. Their files stay where they are.
func (s *Store) Damaged() []error { return s.damaged }

// Alias returns what stands for an owner in the folder.
func (s *Store) Alias(owner string) string {
	sum := sha256.Sum256([]byte(s.salt + "\x00" + owner))
	return fmt.Sprintf("%x", sum[:16])
}

// now has the precision of the Python clients, which send times back as cursors.
func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
