package safetensors

import (
	"math/big"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzHeader opens a file with any header. Each tensor that is accepted must have the bytes that its shape needs.
func FuzzHeader(f *testing.F) {
	f.Add(`{"__metadata__":{"format":"pt"},"a":{"dtype":"BF16","shape":[2,3],"data_offsets":[0,12]},`+
		`"b":{"dtype":"F32","shape":[],"data_offsets":[12,16]}}  `, uint8(16), int8(0))
	f.Add(`{"a":{"dtype":"F16","shape":[0,4294967296],"data_offsets":[0,0]}}`, uint8(0), int8(0))
	f.Add(`{"a":{"dtype":"U8","shape":[4294967296,4294967296],"data_offsets":[0,0]}}`, uint8(0), int8(0))
	f.Add(`{"a":{"dtype":"I64","shape":[1],"data_offsets":[0,8]}}`, uint8(8), int8(9))
	path := filepath.Join(f.TempDir(), ModelFile)
	f.Fuzz(func(t *testing.T, header string, size uint8, cut int8) {
		file := rawFile(header, int(size))
		must(t, os.WriteFile(path, []byte(file[:max(0, len(file)-max(0, int(cut)))]), 0o600))
		set, err := Open(path)
		if err != nil {
			if !strings.Contains(err.Error(), path) {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		total := 0
		for _, name := range set.Names() {
			tensor, _ := set.Tensor(name)
			checkShape(t, tensor)
			data, err := tensor.Read(nil)
			must(t, err)
			total += len(data)
		}
		if total > int(size) {
			t.Errorf("the tensors hold %d of %d bytes", total, size)
		}
		must(t, set.Close())
	})
}

func checkShape(t *testing.T, tensor Tensor) {
	count := big.NewInt(1)
	for _, extent := range tensor.Shape {
		if extent < 0 {
			t.Errorf("got the shape %v", tensor.Shape)
		}
		count.Mul(count, big.NewInt(int64(extent)))
	}
	if count.Cmp(big.NewInt(int64(tensor.Len()))) != 0 {
		t.Errorf("the shape %v has %d elements", tensor.Shape, tensor.Len())
	}
	if tensor.IsFloat() {
		must(t, tensor.Decode(make([]float32, tensor.Len())))
	}
}

// FuzzShardIndex checks that no shard's name leads out of the model's folder.
func FuzzShardIndex(f *testing.F) {
	for _, shard := range []string{"model-00001-of-00002.safetensors", "sub/./a", `\u002e./a`, "/a", ""} {
		f.Add(`{"metadata":{"total_size":1},"weight_map":{"a":"b","c":"` + shard + `"}}`)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, index string) {
		must(t, os.WriteFile(filepath.Join(dir, IndexFile), []byte(index), 0o600))
		names, err := ModelFiles(dir)
		if (err == nil) == (len(names) == 0) || (err != nil && !strings.Contains(err.Error(), IndexFile)) {
			t.Errorf("got %q, %v", names, err)
		}
		for _, name := range names {
			if !strings.HasPrefix(filepath.Join(dir, name), dir+"/") {
				t.Errorf("the shard %q is not inside the folder", name)
			}
		}
	})
}
