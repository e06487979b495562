package safetensors

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

func described(name, shape, offsets string) string {
	return fmt.Sprintf(`"%s":{"dtype":"BF16","shape":[%s],"data_offsets":[%s]}`, name, shape, offsets)
}

func emptyTensors(count int) string {
	entries := make([]string, count)
	for i := range entries {
		entries[i] = described(fmt.Sprint(i), "0", "0,0")
	}
	return "{" + strings.Join(entries, ",") + "}"
}

func TestFaultyHeadersAreRefusedWithLittleMemory(t *testing.T) {
	one := described("a", "2", "0,4")
	for _, c := range []struct{ want, content string }{
		{"the limit is 16 MiB", "\x01\x00\x00\x01\x00\x00\x00\x00{"},
		{"the limit is 16 MiB", "\xff\xff\xff\xff\xff\xff\xff\xff{"},
		{"more than 50000 tensors", rawFile(emptyTensors(maxTensors+1), 0)},
		{"longer than 4096 bytes", rawFile("{"+described("a", strings.Repeat("1,", 1<<20)+"1", "0,2")+"}", 2)},
		{"overlaps", rawFile("{"+one+","+described("b", "2", "2,6")+"}", 6)},
		{"leaves a gap", rawFile("{"+described("a", "2", "2,6")+"}", 6)},
		{"duplicate", rawFile("{"+one+","+one+"}", 4)},
		{"does not fit", rawFile("{"+described("a", "4294967296,4294967296", "0,0")+"}", 0)},
		{"does not fit", rawFile("{"+described("a", "-1,-2", "0,4")+"}", 4)},
		{"no valid dtype, shape", rawFile("{"+described("a", "0,9223372036854775808", "0,0")+"}", 0)},
		{"beyond any file", rawFile("{"+described("a", "4611686018427387903", "0,9223372036854775806")+"}", 0)},
		{"cut short", rawFile("{"+described("a", "1099511627776", "0,2199023255552")+"}", 4)},
		{"3 bytes follow", rawFile("{"+one+"}", 7)},
		{"not a JSON object", string(make([]byte, 100))},
		{"not a safetensors file", "PK\x03\x04 a PyTorch file under another name"},
		{"a web page", "\n<!DOCTYPE html><html>"},
	} {
		path := filepath.Join(t.TempDir(), ModelFile)
		must(t, os.WriteFile(path, []byte(c.content), 0o666))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Open(path)
		runtime.ReadMemStats(&after)
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want %q and the file's name", err, c.want)
		}
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 48<<20 {
			t.Errorf("%s: allocated %d MiB", c.want, allocated>>20)
		}
	}
}

func TestAFileThatChangesWhileOpenIsAnError(t *testing.T) {
	const size = 1 << 16
	for name, change := range map[string]func(path string) error{
		"emptied":   func(path string) error { return os.Truncate(path, 0) },
		"shortened": func(path string) error { return os.Truncate(path, size) },
		"touched":   func(path string) error { return os.Chtimes(path, time.Time{}, time.Unix(1, 0)) },
	} {
		path := filepath.Join(t.TempDir(), ModelFile)
		must(t, Write(path, map[string]Entry{"x": entry(BF16, make([]byte, size), size/2)}))
		tensor, _ := open(t, path).Tensor("x")
		must(t, change(path))
		if err := tensor.Decode(make([]float32, size/2)); err == nil || !strings.Contains(err.Error(), path+" changed") {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestALongTensorDecodesAcrossPieces(t *testing.T) {
	data := make([]byte, 2*70_000)
	copy(data[len(data)-2:], []byte{0x80, 0x3f})
	path := filepath.Join(t.TempDir(), ModelFile)
	must(t, Write(path, map[string]Entry{"x": entry(BF16, data, len(data)/2)}))
	tensor, _ := open(t, path).Tensor("x")
	values := make([]float32, tensor.Len()-3)
	must(t, tensor.Slice(3, len(values)).Decode(values))
	if end := values[len(values)-2:]; end[0] != 0 || end[1] != 1 {
		t.Errorf("it ends in %v", end)
	}
}
