package filelock

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"lockstep/internal/platform"
)

// Acquire waits until no other process holds the lock file at path, and calls onWait once if one does.
// Closing the file unlocks it. On a file system without locks it does not wait.
func Acquire(ctx context.Context, path string, onWait func()) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	file, err := platform.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return nil, err
	}
	for first := true; errors.Is(Hold(file), ErrHeld); first = false {
		if first {
			onWait()
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(context.Cause(ctx), file.Close())
		case <-time.After(100 * time.Millisecond):
		}
	}
	return file, nil
}

// ErrHeld is what Try and Hold return if another process holds the lock.
var ErrHeld = errors.New("another process holds the lock")

// Try is Acquire without the wait.
func Try(path string) (*os.File, error) {
	ctx, giveUp := context.WithCancelCause(context.Background())
	defer giveUp(nil)
	return Acquire(ctx, path, func() { giveUp(ErrHeld) })
}

// Hold locks an open file until it is closed, and does not wait.
func Hold(file *os.File) error { return tryLock(file, true) }

// IsHeld reports whether the file at path is locked. If it is not, asking locks it for a moment.
func IsHeld(path string) bool {
	file, err := platform.OpenFile(path, os.O_RDONLY, 0)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return errors.Is(tryLock(file, false), ErrHeld)
}
