package model

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/jsonfile"
	"lockstep/kernels"
	"lockstep/lora"
)

func adapterOf(t *testing.T, f fixture.Fixture) *lora.Weights {
	t.Helper()
	c, err := ReadConfig(f.Model)
	noError(t, err)
	w, err := lora.Read(f.Adapter, c.Sites())
	noError(t, err)
	return w
}

func TestMergedWeightsAreTheRoundedSums(t *testing.T) {
	for _, family := range fixture.Families() {
		f, head := fixture.Load(t, family), fixture.LoadHead(t, family)
		t.Run(family, func(t *testing.T) { requireMerged(t, f) })
		t.Run(family+" with its head", func(t *testing.T) { requireMerged(t, fixture.Fixture{Model: head.Model, Adapter: head.Adapter}) })
	}
}

func requireMerged(t *testing.T, f fixture.Fixture) {
	w := adapterOf(t, f)
	dst := filepath.Join(t.TempDir(), "merged")
	noError(t, Merge(dst, f.Model, w))

	c, base, err := openFolder(t, f.Model, nil)
	noError(t, err)
	mergedConfig, merged, err := openFolder(t, dst, nil)
	noError(t, err)
	want := c
	want.Tied = c.Tied && !w.Layout.AdaptsHead()
	if !reflect.DeepEqual(mergedConfig, want) {
		t.Errorf("the config became %+v", mergedConfig)
	}
	for _, stored := range want.storedTensors() {
		origin := stored.name
		if c.Tied && origin == headTensor {
			origin = embeddingTensor
		}
		before := readWhole(t, base, origin, stored.shape...)
		after := readWhole(t, merged, stored.name, stored.shape...)
		if a, b := w.Factors(strings.TrimSuffix(stored.name, ".weight")); a != nil {
			requireRoundedSums(t, stored, after, before, a, b, w.Layout.Scale)
		} else if !slices.Equal(after, before) {
			t.Errorf("%s changed", stored.name)
		}
	}
}

func requireRoundedSums(t *testing.T, stored storedTensor, after, before, a, b []float32, scale float32) {
	t.Helper()
	rows, cols := kernels.RoundUp(stored.shape[0], kernels.Align), stored.shape[1]
	for i, got := range after {
		want := float64(before[i])
		for r := range len(a) / cols {
			want += float64(scale) * float64(b[r*rows+i/cols]) * float64(a[r*cols+i%cols])
		}
		_, exponent := math.Frexp(want)
		halfPlace := math.Ldexp(1, exponent-9)
		if !(math.Abs(float64(got)-want) <= halfPlace+1e-7) {
			t.Fatalf("%s[%d] = %v, want %v rounded to bf16", stored.name, i, got, want)
		}
	}
}

func TestMergeCopiesWhatAModelNeeds(t *testing.T) {
	f := fixture.Load(t, "qwen2")
	fixture.EditJSON(t, filepath.Join(f.Model, configFile), map[string]any{"dtype": "float32", "note": "kept"})
	blob := filepath.Join(t.TempDir(), "blob")
	noError(t, os.WriteFile(blob, []byte("content"), 0o666))
	for _, name := range []string{"tokenizer.json", "chat_template.jinja", "optimizer.pt"} {
		noError(t, os.Symlink(blob, filepath.Join(f.Model, name)))
	}
	dst := t.TempDir()
	noError(t, Merge(dst, f.Model, adapterOf(t, f)))

	entries, err := os.ReadDir(dst)
	noError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
		if !entry.Type().IsRegular() {
			t.Errorf("%s is not a plain file", entry.Name())
		}
	}
	if want := "chat_template.jinja config.json generation_config.json model.safetensors tokenizer.json"; strings.Join(names, " ") != want {
		t.Errorf("got files %v, want %s", names, want)
	}
	var keys map[string]any
	noError(t, jsonfile.Read(filepath.Join(dst, configFile), &keys))
	if keys["dtype"] != "bfloat16" || keys["note"] != "kept" {
		t.Errorf("config: %v", keys)
	}
}

func TestMergeRefusesToOverwriteOrMismatch(t *testing.T) {
	f := fixture.Load(t, "qwen3")
	w := adapterOf(t, f)
	errorSays(t, Merge(f.Model, f.Model, w), "already exists")
	errorSays(t, Merge(filepath.Join(f.Model, configFile), f.Model, w), "already exists")
	errorSays(t, Merge(t.TempDir(), fixture.Load(t, "llama").Model, w), "another shape of model")
}

func TestATallMatrixIsMergedInPartsThatMeet(t *testing.T) {
	const rows, stride = 2*mergeRows + 3, 2*mergeRows + 16
	a, b := []float32{1, 0, 0, 1}, make([]float32, 2*stride) // so the change is Bᵀ, whose values are exact in bf16
	var want []uint16
	for row := range rows {
		b[row], b[stride+row] = float32(row%100), float32(row/100)
		want = append(want, kernels.ToBF16(1+2*b[row]), kernels.ToBF16(1+2*b[stride+row]))
	}
	matrix := slices.Repeat([]uint16{kernels.ToBF16(1)}, 2*rows)
	if addLowRank(matrix, 2, a, b, 2); !slices.Equal(matrix, want) {
		t.Error("the sum is not that of the whole matrix")
	}
}
