package cpu

import (
	"testing"
	"testing/fstest"
)

func TestAvailableMemoryHonoursControlGroups(t *testing.T) {
	for name, c := range map[string]struct {
		files map[string]string
		want  int
	}{
		"no group": {nil, 8192},
		"no limit": {map[string]string{"proc/self/cgroup": "0::/\n", "sys/fs/cgroup/memory.max": "max\n"}, 8192},
		"a parent's limit, with cached files": {map[string]string{
			"proc/self/cgroup":               "0::/a/b\n",
			"sys/fs/cgroup/a/b/memory.max":   "7000\n",
			"sys/fs/cgroup/a/memory.max":     "5000\n",
			"sys/fs/cgroup/a/memory.current": "3000\n",
			"sys/fs/cgroup/a/memory.stat":    "anon 2300\ninactive_file 500\nactive_file 200\n",
		}, 2700},
		"version 1 in a container": {map[string]string{
			"proc/self/cgroup":                           "5:cpu:/docker/x\n4:memory:/docker/x\n",
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "4000\n",
			"sys/fs/cgroup/memory/memory.usage_in_bytes": "1000\n",
			"sys/fs/cgroup/memory/memory.stat":           "inactive_file 1\ntotal_inactive_file 100\n",
		}, 3100},
		"over the limit": {map[string]string{
			"proc/self/cgroup":             "0::/\n",
			"sys/fs/cgroup/memory.max":     "1000\n",
			"sys/fs/cgroup/memory.current": "1200\n",
		}, 0},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal:  16 kB\nMemAvailable:   8 kB\n")}}
		for path, contents := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(contents)}
		}
		if got, err := availableIn(root); err != nil || got != c.want {
			t.Errorf("%s: %d bytes, %v; want %d", name, got, err, c.want)
		}
	}
}
