package packing

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/safetensors"
)

var readable = []string{"plain", "nested", "wide", "ragged", "as_bf16"}

func tensorsOf(files *safetensors.Set, weight string) []string {
	return slices.DeleteFunc(files.Names(), func(name string) bool { return !strings.HasPrefix(name+".", weight+".") })
}

func TestStoredWeightsDecodeAsInBitsandbytes(t *testing.T) {
	files := open(t, expectedFile)
	for _, name := range readable {
		t.Run(name, func(t *testing.T) {
			w, err := OpenNF4(files, name)
			check(t, err)
			if !slices.Equal(slices.Sorted(slices.Values(w.Tensors)), tensorsOf(files, name)) {
				t.Errorf("its tensors are %v, want %v", w.Tensors, tensorsOf(files, name))
			}
			if decoded, _ := files.Tensor("decoded." + name); !slices.Equal(decoded.Shape, []int{w.Rows, w.Cols}) {
				t.Errorf("it is %d×%d, want %v", w.Rows, w.Cols, decoded.Shape)
			}
			want := floatsOf(t, files, "decoded."+name)
			for _, step := range []int{len(want), w.Cols, 37} {
				got := make([]float32, len(want))
				for first := 0; first < len(got); first += step {
					check(t, w.Decode(got[first:min(first+step, len(got))], first))
				}
				assertEqual(t, got, want)
			}
		})
	}
}

func TestIsBitsandbytes(t *testing.T) {
	files := open(t, expectedFile)
	for name, want := range map[string]bool{"plain": true, "fp4": true, "mxfp4": false, "absent": false} {
		if got := IsBitsandbytes(files, name); got != want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

// withPart copies a weight's tensors to a new file, and lets change replace the bytes of one. nil drops it.
func withPart(t *testing.T, files *safetensors.Set, weight, suffix string, change func([]byte) []byte) *safetensors.Set {
	t.Helper()
	entries := map[string]safetensors.Entry{}
	for _, name := range tensorsOf(files, weight) {
		tensor, _ := files.Tensor(name)
		data := bytesOf(t, files, name)
		if name == weight+suffix {
			data = change(data)
		}
		if size := int(tensor.DType.Size()); data != nil {
			entries[name] = safetensors.Entry{DType: tensor.DType, Shape: []int{len(data) / size}, Data: func() []byte { return data[:len(data)/size*size] }}
		}
	}
	path := filepath.Join(t.TempDir(), "model.safetensors")
	check(t, safetensors.Write(path, entries))
	return open(t, path)
}

func TestWeightsThatCannotBeReadAreRefused(t *testing.T) {
	const state = stateSuffix + "nf4"
	keep := func(data []byte) []byte { return data }
	drop := func([]byte) []byte { return nil }
	cut := func(data []byte) []byte { return data[4:] }
	replace := func(old, with string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.Replace(data, []byte(old), []byte(with), 1) }
	}
	files := open(t, expectedFile)
	for _, c := range []struct {
		weight, suffix string
		change         func([]byte) []byte
		want           string
	}{
		{"fp4", "", keep, `quant_type "fp4"`},
		{"narrow", "", keep, "blocks of 32"},
		{"plain", "", drop, "is missing"},
		{"plain", "", cut, "has 316 bytes"},
		{"plain", ".absmax", cut, "no absmax of 10"},
		{"plain", ".quant_map", func(data []byte) []byte { return make([]byte, len(data)) }, "quant_map that is not"},
		{"plain", state, drop, "no quant_state"},
		{"plain", state, cut, "damaged quant_state"},
		{"plain", state, replace("[5, 128]", "[-5, -128]"), "shape"},
		{"plain", state, replace("[5, 128]", "[640]"), "shape"},
		{"nested", ".nested_absmax", cut, "no nested_absmax of 2"},
		{"nested", ".nested_quant_map", drop, "no nested_quant_map"},
		{"nested", state, replace("nested_offset", "other"), "nested_offset"},
		{"nested", state, replace(`"nested_blocksize": 256`, `"nested_blocksize": 0`), "nested_blocksize"},
	} {
		_, err := OpenNF4(withPart(t, files, c.weight, c.suffix, c.change), c.weight)
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), `"`+c.weight+`"`) {
			t.Errorf("%s%s: got %v, want its name and %q", c.weight, c.suffix, err, c.want)
		}
	}
}

// Whatever a quant_state says, a weight that opens can be read to its end.
func FuzzQuantState(f *testing.F) {
	files := open(f, expectedFile)
	for i, name := range readable {
		f.Add(uint8(i), bytesOf(f, files, name+stateSuffix+"nf4"))
	}
	f.Fuzz(func(t *testing.T, index uint8, text []byte) {
		state, err := parseState(text)
		if err != nil {
			return
		}
		w, err := OpenNF4(files, readable[int(index)%len(readable)])
		check(t, err)
		w.state, w.Rows, w.Cols = state, state.Shape[0], state.Shape[1] // writing a file each time would be slow
		if w.openCodes(files) == nil && w.openScales(files) == nil {
			check(t, w.Decode(make([]float32, w.Rows*w.Cols), 0))
		}
	})
}
