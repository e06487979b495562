package model

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"gonum.org/v1/gonum/blas/blas32"

	"lockstep/internal/fixture"
	"lockstep/internal/jsonfile"
	"lockstep/internal/tensorname"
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
	for _, variant := range fixture.Variants() {
		t.Run(variant, func(t *testing.T) { requireMerged(t, fixture.Load(t, variant)) })
	}
}

func requireMerged(t *testing.T, f fixture.Fixture) {
	w := adapterOf(t, f)
	dst := filepath.Join(t.TempDir(), "merged")
	noError(t, Merge(dst, f.Model, f.Quantize, w))

	c, base, err := openFolder(t, f.Model, nil)
	noError(t, err)
	c, err = c.Quantized(f.Quantize)
	noError(t, err)
	mergedConfig, merged, err := openFolder(t, dst, nil)
	noError(t, err)
	want := c
	want.Tied = c.Tied && !w.Layout.AdaptsHead()
	tensors := want.tensors(false)
	want.Format, want.ExpertFormat, want.Unpacked = kernels.Plain, kernels.Plain, nil
	if !reflect.DeepEqual(mergedConfig, want) {
		t.Errorf("the config became %+v", mergedConfig)
	}
	for _, stored := range tensors {
		origin := stored
		if c.Tied && origin.name == tensorname.Head {
			origin.name = tensorname.Embedding
		}
		before, err := origin.read(base)
		noError(t, err)
		a, b := factorsOf(w, stored)
		requireRoundedSums(t, stored.name, readWhole(t, merged, stored.name, stored.shape...), before, a, b, w.Layout)
	}
}

var expertsMatrix = regexp.MustCompile(`^(.*\.experts)\.(\d+)\.(gate|up|down)_proj\.weight$`)

// factorsOf returns the rows of a tensor's A and B. A row of B starts at the tensor's first output.
func factorsOf(w *lora.Weights, stored storedTensor) (a, b [][]float32) {
	name, expert, first := strings.TrimSuffix(stored.name, ".weight"), 0, 0
	if parts := expertsMatrix.FindStringSubmatch(stored.name); parts != nil {
		name = parts[1] + map[string]string{"gate": ".gate_up_proj", "up": ".gate_up_proj", "down": ".down_proj"}[parts[3]]
		expert, _ = strconv.Atoi(parts[2])
		if parts[3] == "up" {
			first = stored.shape[0]
		}
	}
	flatA, flatB := w.ExpertFactors(name, expert)
	for rank, r := w.Layout.Config.Rank, 0; flatA != nil && r < rank; r++ {
		a, b = append(a, flatA[r*len(flatA)/rank:][:len(flatA)/rank]), append(b, flatB[r*len(flatB)/rank+first:])
	}
	return a, b
}

func requireRoundedSums(t *testing.T, name string, after []float32, before []uint16, a, b [][]float32, l *lora.Layout) {
	t.Helper()
	for i, got := range after {
		want := float64(kernels.FromBF16(before[i]))
		for r := range a {
			want += float64(l.Scale) * float64(b[r][i/len(a[r])]) * float64(a[r][i%len(a[r])])
		}
		_, exponent := math.Frexp(want)
		halfPlace := math.Ldexp(1, exponent-9)
		if !(math.Abs(float64(got)-want) <= halfPlace+1e-7) || a == nil && float64(got) != want {
			t.Fatalf("%s[%d] = %v, want %v rounded to bf16", name, i, got, want)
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
	noError(t, Merge(dst, f.Model, "none", adapterOf(t, f)))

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
	errorSays(t, Merge(f.Model, f.Model, "none", w), "already exists")
	errorSays(t, Merge(filepath.Join(f.Model, configFile), f.Model, "none", w), "already exists")
	errorSays(t, Merge(t.TempDir(), fixture.Load(t, "llama").Model, "none", w), "another shape of model")
	errorSays(t, Merge(t.TempDir(), f.Model, "int8", w), "use nf4 or none")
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
	change := lowRank{blas32.General{Rows: 2, Cols: rows, Stride: stride, Data: b}, blas32.General{Rows: 2, Cols: 2, Stride: 2, Data: a}, 2}
	if change.addTo(matrix); !slices.Equal(matrix, want) {
		t.Error("the sum is not that of the whole matrix")
	}
}
