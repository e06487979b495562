package staging

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"lockstep/internal/platform"
)

// leftoverPrefix starts the name of whatever is being written or removed.
const leftoverPrefix = ".partial-"

// Folder lets fill write files into a temporary folder, and publishes them as dir once all are on
// the disk. A new dir appears in one step. In an existing one, each file replaces its namesake in one
// step, and other files stay.
func Folder(dir string, fill func(temporary string) error) (err error) {
	dir = filepath.Clean(dir)
	_, statErr := os.Stat(dir)
	exists := statErr == nil
	parent := filepath.Dir(dir)
	if exists {
		// It may be a mount point, or lie in a parent that we cannot write to.
		parent = dir
	}
	temporary := filepath.Join(parent, leftoverPrefix+rand.Text())
	if err := os.MkdirAll(temporary, 0o777); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(temporary)) }()

	if err := fill(temporary); err != nil {
		return err
	}
	if err := eachFile(temporary, platform.Flush); err != nil {
		return err
	}
	if exists {
		err = eachFile(temporary, func(path string) error {
			return platform.Rename(path, filepath.Join(dir, filepath.Base(path)))
		})
	} else {
		_ = platform.Flush(temporary)
		err = platform.Rename(temporary, dir)
	}
	// Some file systems cannot flush a folder, and the files are complete either way.
	_ = platform.Flush(parent)
	return err
}

// Remove takes away a file or folder, which need not exist, so that half of it is never left under its name.
func Remove(path string) error {
	doomed := filepath.Join(filepath.Dir(path), leftoverPrefix+rand.Text())
	if err := platform.Rename(path, doomed); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return os.RemoveAll(doomed)
}

// IsLeftover reports whether a name is one that a crash in this package can leave behind.
func IsLeftover(name string) bool { return strings.HasPrefix(name, leftoverPrefix) }

// Sweep removes the leftovers in dir, which need not exist. Nothing else may be writing there.
func Sweep(dir string) error {
	err := eachFile(dir, func(path string) error {
		if !IsLeftover(filepath.Base(path)) {
			return nil
		}
		return os.RemoveAll(path)
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func eachFile(dir string, visit func(path string) error) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if err := visit(filepath.Join(dir, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}
