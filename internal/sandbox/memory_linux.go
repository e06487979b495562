package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	watchPeriod = time.Second
	inodeBytes  = 1024 // about what the kernel needs for an empty file
)

// watchMemory holds a box as a whole to its limit, which the kernel applies to each process alone: a
// cgroup would do that, but most users cannot make one. root is the keeper's root folder.
func watchMemory(ctx context.Context, root string, limit int64) {
	ticker := time.NewTicker(watchPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			for ctx.Err() == nil && killLargestIfOver(root, limit) {
				time.Sleep(watchPeriod / 20) // its memory takes a moment to be freed
			}
		}
	}
}

func killLargestIfOver(root string, limit int64) (killed bool) {
	var files unix.Statfs_t
	if unix.Statfs(root+sharedFolder, &files) != nil {
		return false
	}
	limit -= int64(files.Blocks-files.Bfree)*files.Bsize + int64(files.Files-files.Ffree)*inodeBytes
	processes, _ := filepath.Glob(root + "/proc/[0-9]*") // the pattern is well formed
	if total, _ := measure(processes, residentBytes); total <= limit {
		return false
	}
	total, largest := measure(processes, proportionalBytes)
	if total <= limit || largest == "" {
		return false
	}
	// The process's folder stands for it, whatever number it has outside the box.
	process, err := os.Open(largest)
	if err != nil {
		return false
	}
	defer process.Close()
	return unix.PidfdSendSignal(int(process.Fd()), unix.SIGKILL, nil, 0) == nil
}

func measure(processes []string, size func(process string) int64) (total int64, largest string) {
	var most int64
	for _, process := range processes {
		if filepath.Base(process) == "1" { // the keeper
			continue
		}
		bytes := size(process)
		total += bytes
		if bytes > most {
			most, largest = bytes, process
		}
	}
	return total, largest
}

// residentBytes is cheap, but counts the pages that forked processes share once for each.
func residentBytes(process string) int64 {
	return sumFields(process+"/status", "RssAnon:", "RssShmem:")
}

func proportionalBytes(process string) int64 {
	if bytes := sumFields(process+"/smaps_rollup", "Pss_Anon:", "Pss_Shmem:"); bytes > 0 {
		return bytes
	}
	return residentBytes(process)
}

// sumFields adds up lines like "RssAnon: 12 kB".
func sumFields(path string, names ...string) (bytes int64) {
	content, _ := os.ReadFile(path) // a process that has ended uses nothing
	text := string(content)
	for _, name := range names {
		_, rest, _ := strings.Cut(text, "\n"+name)
		number, _, _ := strings.Cut(rest, "kB")
		if kibibytes, err := strconv.ParseInt(strings.TrimSpace(number), 10, 64); err == nil {
			bytes += kibibytes << 10
		}
	}
	return bytes
}
