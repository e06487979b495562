//go:build unix

package runs

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// hasWriter asks who holds the folder's lock, where trying for it would get in a writer's way.
func hasWriter(dir string) bool {
	file, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	// On NFS and on BSD's descendants, flock is a lock on a range, and fcntl reports it.
	query := unix.Flock_t{Type: unix.F_RDLCK}
	if unix.FcntlFlock(file.Fd(), unix.F_GETLK, &query) == nil && query.Type != unix.F_UNLCK {
		return true
	}
	var info unix.Stat_t
	table, err := os.ReadFile("/proc/locks")
	// The device is left out, since overlayfs and btrfs give stat another than the table has.
	return err == nil && unix.Fstat(int(file.Fd()), &info) == nil && bytes.Contains(table, fmt.Appendf(nil, ":%d 0 EOF", info.Ino))
}
