package lora

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/jsonfile"
	"lockstep/internal/safetensors"
	"lockstep/kernels"
)

func transformerSites(layers, hidden, queries, keys, ffn int) []Site {
	var sites []Site
	for index := range layers {
		p := func(name string, in, out int) Projection {
			return Projection{Name: fmt.Sprintf("model.layers.%d.%s_proj", index, name), In: in, Out: out}
		}
		sites = append(sites,
			Site{p("self_attn.q", hidden, queries), p("self_attn.k", hidden, keys), p("self_attn.v", hidden, keys)},
			Site{p("self_attn.o", queries, hidden)},
			Site{p("mlp.gate", hidden, ffn), p("mlp.up", hidden, ffn)},
			Site{p("mlp.down", ffn, hidden)})
	}
	return sites
}

func fixtureSites(family string) []Site {
	return map[string][]Site{
		"qwen3": transformerSites(2, 64, 256, 128, 136),
		"qwen2": transformerSites(2, 56, 128, 128, 72),
		"llama": transformerSites(2, 72, 384, 128, 104),
	}[family]
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errorSays(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

// storedEntries returns the tensors of a PEFT folder, in a form that can be written again.
func storedEntries(t *testing.T, dir string) map[string]safetensors.Entry {
	t.Helper()
	file, err := safetensors.Open(filepath.Join(dir, peftWeightsFile))
	noError(t, err)
	t.Cleanup(func() { noError(t, file.Close()) })
	entries := map[string]safetensors.Entry{}
	for _, name := range file.Names() {
		tensor, _ := file.Tensor(name)
		data, err := tensor.Read(nil)
		if err != nil {
			t.Fatal(err)
		}
		entries[name] = safetensors.Entry{DType: tensor.DType, Shape: tensor.Shape, Data: func() []byte { return data }}
	}
	return entries
}

func TestWritingGivesBackPEFTsTensors(t *testing.T) {
	for _, family := range fixture.Families() {
		original := fixture.Load(t, family).Adapter
		w, err := Read(original, fixtureSites(family))
		noError(t, err)
		dir := filepath.Join(t.TempDir(), "adapter")
		noError(t, w.Write(dir, "owner/base"))

		want, got := storedEntries(t, original), storedEntries(t, dir)
		for name, entry := range want {
			if !slices.Equal(got[name].Shape, entry.Shape) || !slices.Equal(got[name].Data(), entry.Data()) {
				t.Errorf("%s: %s changed", family, name)
			}
		}
		again, err := Read(dir, fixtureSites(family))
		noError(t, err)
		if !reflect.DeepEqual(again, w) {
			t.Errorf("%s: read back as %+v, from %+v", family, again.Layout.Config, w.Layout.Config)
		}
	}
}

func TestValuesLieAsTheKernelsReadThem(t *testing.T) {
	sites := []Site{{{Name: "first", In: 8, Out: 8}}, {{Name: "skipped", In: 8, Out: 8}, {Name: "second", In: 8, Out: 16}}}
	dir := t.TempDir()
	counting := func(start float32, shape ...int) safetensors.Entry {
		values := make([]float32, shape[0]*shape[1])
		for i := range values {
			values[i] = start + float32(i)
		}
		return safetensors.Entry{DType: safetensors.F32, Shape: shape, Data: func() []byte { return kernels.Bytes(values) }}
	}
	noError(t, os.WriteFile(filepath.Join(dir, peftConfigFile), []byte(`{"r":2,"target_modules":["second"]}`), 0o666))
	noError(t, safetensors.Write(filepath.Join(dir, peftWeightsFile), map[string]safetensors.Entry{
		"base_model.model.second.lora_A.weight": counting(100, 2, 8),
		"base_model.model.second.lora_B.weight": counting(200, 16, 2),
	}))
	w, err := Read(dir, sites)
	noError(t, err)

	want := make([]float32, 16*(8+16))
	for r := range 2 {
		for in := range 8 {
			want[r*8+in] = float32(100 + r*8 + in)
		}
		for out := range 16 {
			want[16*8+r*16+out] = float32(200 + out*2 + r)
		}
	}
	if !slices.Equal(w.Values, want) || !slices.Equal(w.Layout.Offsets, []int32{-1, -1, -1, -1, 0, -1}) {
		t.Errorf("offsets %v, values %v", w.Layout.Offsets, w.Values)
	}
}

func TestHalfPrecisionAdaptersLoad(t *testing.T) {
	for dtype, oneAndAHalf := range map[safetensors.DType]uint16{safetensors.BF16: 0x3fc0, safetensors.F16: 0x3e00} {
		dir := fixture.Load(t, "qwen2").Adapter
		entries := storedEntries(t, dir)
		for name, entry := range entries {
			data := kernels.Bytes(slices.Repeat([]uint16{oneAndAHalf}, entry.Shape[0]*entry.Shape[1]))
			entries[name] = safetensors.Entry{DType: dtype, Shape: entry.Shape, Data: func() []byte { return data }}
		}
		noError(t, safetensors.Write(filepath.Join(dir, peftWeightsFile), entries))
		w, err := Read(dir, fixtureSites("qwen2"))
		noError(t, err)
		values := slices.DeleteFunc(w.Values, func(v float32) bool { return v == 0 })
		if !slices.Equal(values, slices.Repeat([]float32{1.5}, w.Layout.Parameters())) {
			t.Errorf("%v: the values are not %d times 1.5", dtype, w.Layout.Parameters())
		}
	}
}

func TestSelectionAndScaleMatchPEFT(t *testing.T) {
	var cases []struct {
		Settings json.RawMessage
		Scale    float32
		Modules  []string
	}
	noError(t, jsonfile.Read("testdata/selections.json", &cases))
	sites := append(transformerSites(3, 8, 8, 8, 8), Site{{Name: Head, In: 8, Out: 8}})
	for _, c := range cases {
		dir := t.TempDir()
		noError(t, os.WriteFile(filepath.Join(dir, peftConfigFile), c.Settings, 0o666))
		config, err := readPEFTConfig(dir, sites)
		noError(t, err)
		layout, err := NewLayout(sites, config.Config)
		noError(t, err)
		var modules []string
		for _, p := range layout.placed {
			modules = append(modules, p.Name)
		}
		if !slices.Equal(modules, c.Modules) || layout.Scale != c.Scale {
			t.Errorf("%s: got %v at scale %v, want %v at %v", c.Settings, modules, layout.Scale, c.Modules, c.Scale)
		}
	}
}

func TestUnsupportedSettingsAreRefusedByName(t *testing.T) {
	for key, value := range map[string]any{
		"peft_type":               "IA3",
		"use_dora":                true,
		"use_qalora":              true,
		"use_future_variant":      true,
		"arrow_config":            map[string]any{"top_k": 3},
		"bias":                    "lora_only",
		"lora_bias":               true,
		"fan_in_fan_out":          true,
		"modules_to_save":         []string{"lm_head"},
		"rank_pattern":            map[string]int{"q_proj": 0},
		"alpha_pattern":           map[string]int{"(": 2},
		"init_lora_weights":       "pissa",
		"layer_replication":       [][]int{{0, 2}},
		"target_parameters":       []string{"mlp.up_proj.weight"},
		"trainable_token_indices": []int{0},
		"alora_invocation_tokens": []int{5},
		"target_modules":          []string{"embed_tokens"},
		"exclude_modules":         "(",
		"lora_alpha":              "many",
	} {
		dir := fixture.Load(t, "qwen3").Adapter
		fixture.EditJSON(t, filepath.Join(dir, peftConfigFile), map[string]any{key: value})
		_, err := Read(dir, fixtureSites("qwen3"))
		errorSays(t, err, key, peftConfigFile)
	}
}

func TestAnAdapterForAnotherModelNamesTheTensor(t *testing.T) {
	dir := fixture.Load(t, "qwen2").Adapter
	for want, sites := range map[string][]Site{
		`layers.0.self_attn.q_proj.lora_A.weight" has shape [20 56]`:  transformerSites(2, 64, 128, 128, 72),
		`layers.0.self_attn.v_proj.lora_B.weight" has shape [128 20]`: transformerSites(2, 56, 128, 64, 72),
		`layers.2.self_attn.q_proj.lora_A.weight" is missing`:         transformerSites(3, 56, 128, 128, 72),
		`layers.1.mlp.up_proj.lora_A.weight" is not the LoRA`:         transformerSites(1, 56, 128, 128, 72),
	} {
		_, err := Read(dir, sites)
		errorSays(t, err, want)
	}
}

func TestTensorsThatCannotBeUsedAreNamed(t *testing.T) {
	for name, want := range map[string]string{
		"base_model.model.lm_head.weight":                                   "replaces the head",
		"base_model.model.model.embed_tokens.lora_embedding_A":              "changes the embedding",
		"base_model.model.model.layers.0.self_attn.k_proj.lora_A.weight":    "not selected by target_modules",
		"base_model.model.model.layers.0.mlp.up_proj.lora_magnitude_vector": "not the LoRA A or B",
		"base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight":    "holds NaN",
	} {
		dir := fixture.Load(t, "qwen2").Adapter
		entries := storedEntries(t, dir)
		data := kernels.Bytes(slices.Repeat([]float32{float32(math.NaN())}, 20*56))
		entries[name] = safetensors.Entry{DType: safetensors.F32, Shape: []int{20, 56}, Data: func() []byte { return data }}
		noError(t, safetensors.Write(filepath.Join(dir, peftWeightsFile), entries))
		_, err := Read(dir, fixtureSites("qwen2"))
		errorSays(t, err, name, want)
	}
}

func TestWrongFoldersAreExplained(t *testing.T) {
	f := fixture.Load(t, "qwen3")
	_, err := Read(f.Model, fixtureSites("qwen3"))
	errorSays(t, err, "not a PEFT adapter folder")
	noError(t, os.Remove(filepath.Join(f.Adapter, peftWeightsFile)))
	_, err = Read(f.Adapter, fixtureSites("qwen3"))
	errorSays(t, err, "has no "+peftWeightsFile)
}
