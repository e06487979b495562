package datafile

import "golang.org/x/sys/unix"

func inMemory(folder string) bool {
	var system unix.Statfs_t
	return unix.Statfs(folder, &system) == nil && (system.Type == unix.TMPFS_MAGIC || system.Type == unix.RAMFS_MAGIC)
}
