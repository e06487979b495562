package cpu

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// adviseHugePages spares the streams of weights a TLB miss at every 4 KiB.
func adviseHugePages(mapping []byte) {
	_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) // only speed depends on it
}

func processorName() string {
	if name := field(os.DirFS("/"), "proc/cpuinfo", "model name"); name != "" {
		return name
	}
	return runtime.GOARCH
}

func availableMemory() (int, error) { return availableIn(os.DirFS("/")) }

// availableIn returns the memory that the system has available, capped by the process's control groups.
func availableIn(root fs.FS) (int, error) {
	kibibytes, err := strconv.Atoi(strings.TrimSuffix(field(root, "proc/meminfo", "MemAvailable"), " kB"))
	if err != nil {
		return 0, errors.New("/proc/meminfo has no MemAvailable: mount /proc")
	}
	available := kibibytes << 10
	for line := range strings.Lines(text(root, "proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		switch {
		case controllers == "":
			v2 := cgroupFiles{"sys/fs/cgroup", "memory.max", "memory.current", ""}
			available = min(available, v2.headroom(root, group))
		case strings.Contains(controllers, "memory"):
			v1 := cgroupFiles{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
			available = min(available, v1.headroom(root, group))
		}
	}
	return available, nil
}

// cgroupFiles holds the names that differ between the two versions of control groups.
type cgroupFiles struct {
	mount, limit, usage, statPrefix string
}

// headroom returns the least room under the limits of a group and its ancestors. Cached files count as
// room, as they do in MemAvailable: a model that was just downloaded is among them.
func (c cgroupFiles) headroom(root fs.FS, group string) int {
	room := math.MaxInt
	for group = path.Join("/", group); ; group = path.Dir(group) {
		dir := path.Join(c.mount, group)
		if limit, err := strconv.Atoi(text(root, path.Join(dir, c.limit))); err == nil {
			used := numberOrZero(text(root, path.Join(dir, c.usage)))
			for _, cache := range []string{"active_file", "inactive_file"} {
				used -= numberOrZero(field(root, path.Join(dir, "memory.stat"), c.statPrefix+cache))
			}
			room = min(room, max(limit-max(used, 0), 0))
		}
		if group == "/" {
			return room
		}
	}
}

func numberOrZero(s string) int {
	n, err := strconv.Atoi(s)
	if err != nil {
		return 0
	}
	return n
}

// text returns the trimmed contents of a file, or "" if it cannot be read.
func text(root fs.FS, name string) string {
	contents, err := fs.ReadFile(root, name)
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(contents))
}

// field returns the value on a file's first line that starts with key, or "".
func field(root fs.FS, name, key string) string {
	for line := range strings.Lines(text(root, name)) {
		if value, found := strings.CutPrefix(line, key); found {
			return strings.Trim(value, ": \t\n")
		}
	}
	return ""
}
