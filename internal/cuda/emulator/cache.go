package emulator

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// cache is a folder of entries that never change once they exist. Many processes may fill it at once.
type cache string

// openCache falls back on the temporary folder for a user without a home.
func openCache() (cache, error) {
	root, err := os.UserCacheDir()
	if err != nil {
		root = filepath.Join(os.TempDir(), fmt.Sprintf("cache-%d", os.Getuid()))
	}
	folder := filepath.Join(root, "lockstep", "emulator")
	return cache(folder), os.MkdirAll(folder, 0o700)
}

// entry returns the folder for a key, which must hold everything that fill's result depends on.
func (c cache) entry(key string, fill func(folder string) error) (string, error) {
	folder := filepath.Join(string(c), fmt.Sprintf("%.16x", sha256.Sum256([]byte(key))))
	if exists(folder) {
		return folder, nil
	}
	lock, err := os.Create(folder + ".lock")
	if err != nil {
		return "", err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("locking %s: %w", lock.Name(), err)
	}
	if exists(folder) {
		return folder, nil
	}
	unfinished, err := os.MkdirTemp(string(c), "unfinished")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.RemoveAll(unfinished) }()
	if err := fill(unfinished); err != nil {
		return "", err
	}
	return folder, os.Rename(unfinished, folder)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
