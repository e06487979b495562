package platform

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/windows"
)

// renamePatience outlasts a reader or a virus scanner that has one of the files open.
const renamePatience = 5 * time.Second

// OpenFile is [os.OpenFile], but through an [os.Root], which opens with FILE_SHARE_DELETE.
func OpenFile(path string, flag int, mode os.FileMode) (*os.File, error) {
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	return root.OpenFile(filepath.Base(path), flag, mode)
}

// CreateTemp makes a file in dir, whose name starts with prefix.
func CreateTemp(dir, prefix string) (*os.File, error) {
	return OpenFile(filepath.Join(dir, prefix+rand.Text()), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// Rename is [os.Rename], tried again while somebody has either path open.
func Rename(from, to string) error {
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		err := os.Rename(from, to)
		busy := errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
		if !busy || time.Since(start) > renamePatience {
			return err
		}
	}
}

// Flush puts a file, or a folder's list of names, on the disk.
func Flush(path string) error {
	// Flushing needs the right to write, and opening a folder needs the other flag.
	file, err := os.OpenFile(path, os.O_WRONLY|windows.O_FILE_FLAG_BACKUP_SEMANTICS, 0)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}
