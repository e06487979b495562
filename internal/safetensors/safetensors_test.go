package safetensors

import (
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func entry(dtype DType, data []byte, shape ...int) Entry {
	return Entry{DType: dtype, Shape: shape, Data: func() []byte { return data }}
}

func open(t *testing.T, path string) *Set {
	t.Helper()
	s, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func TestWrittenTensorsReadBack(t *testing.T) {
	path := filepath.Join(t.TempDir(), ModelFile)
	must(t, Write(path, map[string]Entry{
		"bf16": entry(BF16, []byte{0x80, 0x3f, 0x20, 0xc0}, 2, 1),
		"f16":  entry(F16, []byte{0x00, 0x3c, 0x00, 0xc1}, 2, 1),
		"f32":  entry(F32, []byte{0, 0, 0x80, 0x3f, 0, 0, 0x20, 0xc0}, 2, 1),
	}))
	s := open(t, path)
	if names := s.Names(); !slices.Equal(names, []string{"bf16", "f16", "f32"}) {
		t.Fatalf("names %v", names)
	}
	for _, name := range s.Names() {
		tensor, _ := s.Tensor(name)
		values := make([]float32, 2)
		must(t, tensor.Decode(values))
		if !slices.Equal(values, []float32{1, -2.5}) || !slices.Equal(tensor.Shape, []int{2, 1}) {
			t.Errorf("%s: values %v of shape %v", name, values, tensor.Shape)
		}
	}
}

func TestEveryHalfPrecisionValueDecodes(t *testing.T) {
	for bits := range 1 << 16 {
		exponent, fraction := bits>>10&31, float64(bits&1023)/1024
		want := math.Ldexp(1+fraction, exponent-15)
		switch {
		case exponent == 0:
			want = math.Ldexp(fraction, -14)
		case exponent == 31 && fraction == 0:
			want = math.Inf(1)
		case exponent == 31:
			want = math.NaN()
		}
		want = math.Copysign(want, 0.5-float64(bits>>15))
		got := float64(fromF16(uint16(bits)))
		if math.Float64bits(got) != math.Float64bits(want) && (!math.IsNaN(got) || !math.IsNaN(want)) {
			t.Fatalf("%#04x: got %v, want %v", bits, got, want)
		}
	}
}

func TestAFileCutAnywhereIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), ModelFile)
	must(t, Write(path, map[string]Entry{"x": entry(BF16, make([]byte, 8), 4)}))
	info, err := os.Stat(path)
	must(t, err)
	for size := info.Size() - 1; size >= 0; size-- {
		must(t, os.Truncate(path, size))
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "download or save it again") || !IsCut(path) {
			t.Fatalf("%d bytes: got %v", size, err)
		}
	}
}

func rawFile(header string, size int) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + string(make([]byte, size))
}

func TestBrokenFoldersAreExplained(t *testing.T) {
	shard := rawFile(`{"x":{"dtype":"BF16","shape":[1],"data_offsets":[0,2]}}`, 2)
	for want, files := range map[string]map[string]string{
		"git lfs pull":    {ModelFile: "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"},
		"F8_E4M3":         {ModelFile: rawFile(`{"x":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1]}}`, 1)},
		"save_pretrained": {"pytorch_model.bin": "PK"},
		"names no shard":  {IndexFile: `{}`},
		"second":          {IndexFile: `{"weight_map":{"x":"first","y":"second"}}`, "first": shard},
		"is in both":      {IndexFile: `{"weight_map":{"x":"a","y":"b"}}`, "a": shard, "b": shard},
		`"../a" is not`:   {IndexFile: `{"weight_map":{"x":"../a"}}`},
		`"/a" is not`:     {IndexFile: `{"weight_map":{"x":"/a"}}`},
		`"a\x1b" is not`:  {IndexFile: `{"weight_map":{"x":"a\u001b"}}`},
	} {
		dir := t.TempDir()
		for name, content := range files {
			must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o666))
		}
		if _, err := OpenModel(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
