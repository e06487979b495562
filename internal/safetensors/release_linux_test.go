package safetensors

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// residentKiB returns how much of the mapping of path is in this process's memory.
func residentKiB(t *testing.T, path string) (size int) {
	t.Helper()
	mappings, err := os.ReadFile("/proc/self/smaps")
	must(t, err)
	_, rest, _ := strings.Cut(string(mappings), path)
	_, rest, _ = strings.Cut(rest, "Rss:")
	_, err = fmt.Sscan(rest, &size)
	must(t, err)
	return size
}

func TestReleaseFreesResidentMemory(t *testing.T) {
	const sizeKiB = 8 << 10
	path := filepath.Join(t.TempDir(), ModelFile)
	data := make([]byte, sizeKiB<<10)
	must(t, Write(path, map[string]Entry{"x": entry(BF16, data, len(data)/2)}))
	tensor, _ := open(t, path).Tensor("x")
	if !bytes.Equal(tensor.Data, data) {
		t.Fatal("wrong data")
	}
	before := residentKiB(t, path)
	tensor.Release()
	// A sandboxed kernel may release only whole huge pages.
	if after := residentKiB(t, path); before < sizeKiB || after > sizeKiB/2 {
		t.Errorf("resident: %d KiB after reading, %d KiB after Release", before, after)
	}
}
