//go:build unix

package platform

import (
	"errors"
	"os"
)

// OpenFile is [os.OpenFile].
func OpenFile(path string, flag int, mode os.FileMode) (*os.File, error) {
	return os.OpenFile(path, flag, mode)
}

// CreateTemp makes a private file in dir, whose name starts with prefix.
func CreateTemp(dir, prefix string) (*os.File, error) { return os.CreateTemp(dir, prefix) }

// Rename is [os.Rename].
func Rename(from, to string) error { return os.Rename(from, to) }

// Flush puts a file, or a folder's list of names, on the disk.
func Flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
