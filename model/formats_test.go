package model

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/packing"
	"lockstep/internal/safetensors"
	"lockstep/kernels"
)

// readPacked returns a whole matrix, and checks that its pieces come in order.
func readPacked(t *testing.T, s Source, name string, f kernels.Format, rows, cols int) (codes, scales []byte) {
	t.Helper()
	noError(t, s.ReadPacked(name, f, rows, cols, func(firstRow int, moreCodes, moreScales []byte) {
		if firstRow*cols != 2*len(codes) {
			t.Fatalf("%s: row %d comes after %d values", name, firstRow, 2*len(codes))
		}
		codes, scales = append(codes, moreCodes...), append(scales, moreScales...)
	}))
	if 2*len(codes) != rows*cols || len(scales) != rows*cols/f.Block()*f.ScaleBytes() {
		t.Fatalf("%s: %d bytes of codes and %d of scales for %d×%d", name, len(codes), len(scales), rows, cols)
	}
	return codes, scales
}

// formatsOf spells a layer's four formats.
func formatsOf(c Config, layer int) string {
	var names []string
	for _, site := range c.sitesOfLayer(layer) {
		names = append(names, c.FormatOf(site).String())
	}
	return strings.Join(names, " ")
}

func TestWhichMatmulsArePacked(t *testing.T) {
	skipping := func(entries string) string {
		return `"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": true, "bnb_4bit_quant_type": "nf4", ` +
			`"llm_int8_skip_modules": ["lm_head", "mlp.gate"` + entries + `]}`
	}
	const mxfp4, old = `"quantization_config": {"quant_method": "mxfp4"}`, `"transformers_version": "4.51.3", `
	for _, c := range []struct{ family, settings, quantize, want string }{
		{"qwen3", `"quantization_config": null`, "none", "bf16 bf16 bf16 bf16"},
		{"qwen3", `"intermediate_size": 72`, "nf4", "nf4 nf4 nf4 bf16"},
		{"qwen3_moe", `"num_experts": 8`, "nf4", "nf4 nf4 nf4 nf4"},
		{"gpt_oss", mxfp4, "none", "bf16 bf16 mxfp4 mxfp4"},
		{"gpt_oss", mxfp4, "nf4", "nf4 nf4 mxfp4 mxfp4"},
		{"qwen3", skipping(`, "model.layers.11.mlp", "model.layers.0"`), "none", "nf4 nf4 nf4 nf4"},
		{"qwen3", skipping(`, "model.layers.1.mlp"`), "nf4", "nf4 nf4 bf16 bf16"},
		{"qwen3", skipping(`, "model.layers.1.self_attn.k_proj", "down_proj"`), "none", "bf16 nf4 nf4 bf16"},
		{"qwen3", skipping(`, "model.layers.*.self_attn", "("`), "none", "bf16 bf16 nf4 nf4"},
		{"qwen3_moe", old + skipping(""), "none", "nf4 nf4 nf4 nf4"},
		{"qwen3_moe", old + skipping(`, "model.layers.1.mlp.experts.7.up_proj"`), "none", "nf4 nf4 bf16 bf16"},
		{"qwen3_moe", skipping(""), "none", "nf4 nf4 bf16 bf16"},
		{"qwen3_moe", skipping(""), "nf4", "nf4 nf4 nf4 nf4"},
	} {
		config, err := readConfigText(t, `{"model_type": "`+c.family+`", `+c.settings+`}`)
		noError(t, err)
		config, err = config.Quantized(c.quantize)
		noError(t, err)
		if got := formatsOf(config, 1); got != c.want {
			t.Errorf("%s with %s and %s: layer 1 has %s, want %s", c.family, c.settings, c.quantize, got, c.want)
		}
	}
	_, err := Config{}.Quantized("int8")
	errorSays(t, err, `"int8"`, "nf4")
}

func TestNF4IsMadeFromUnroundedValuesInPieces(t *testing.T) {
	const name, hidden, ffn = "model.layers.0.mlp.up_proj.weight", 64, pieceValues/64 + 8 // a full piece and a short one
	dir := fixture.Load(t, "qwen3").Model
	fixture.EditJSON(t, filepath.Join(dir, configFile), map[string]any{"intermediate_size": ffn})
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, ffn*hidden)
	for i := range values {
		values[i] = random.Float32() - 0.5
	}
	editWeights(t, dir, func(entries storedEntries) {
		zeros := make([]uint16, len(values))
		for stored := range entries {
			if strings.Contains(stored, "down_proj") {
				entries[stored] = entryOf(safetensors.BF16, zeros, hidden, ffn)
			} else if strings.Contains(stored, ".mlp.") {
				entries[stored] = entryOf(safetensors.BF16, zeros, ffn, hidden)
			}
		}
		entries[name] = entryOf(safetensors.F32, values, ffn, hidden)
	})
	c, err := ReadConfig(dir)
	noError(t, err)
	c.Format = kernels.NF4
	var notices []string
	k, err := OpenCheckpoint(dir, c, func(text string) { notices = append(notices, text) })
	noError(t, err)
	defer func() { noError(t, k.Close()) }()

	if len(notices) != 1 || !strings.Contains(notices[0], "no multiple of 64") {
		t.Errorf("got the notices %q, want one about the down projections and none about rounding", notices)
	}
	wantCodes, wantScales := sizePacked(nil, nil, kernels.NF4, len(values))
	packing.QuantizeNF4(wantCodes, wantScales, values)
	if codes, scales := readPacked(t, k, name, kernels.NF4, ffn, hidden); !bytes.Equal(codes, wantCodes) || !bytes.Equal(scales, wantScales) {
		t.Error("the codes or scales are not those of the stored values")
	}
	if len(k.exact) >= len(values) {
		t.Error("the matrix was held whole")
	}
}

func TestAPartlyPackedMatmulIsDecoded(t *testing.T) {
	const skipped, packed = "model.layers.1.self_attn.k_proj", "model.layers.1.self_attn.q_proj.weight"
	dir := fixture.Load(t, "qwen3_bitsandbytes").Model
	c, k, err := openFolder(t, dir, nil)
	noError(t, err)
	want, err := readDecoded(k, packed, kernels.NF4, c.Heads.QueryWidth(), c.Hidden)
	noError(t, err)

	keys := c.Heads.KV * c.Heads.Dim
	editWeights(t, dir, func(entries storedEntries) {
		for name := range entries {
			if strings.HasPrefix(name, skipped) {
				delete(entries, name)
			}
		}
		entries[skipped+".weight"] = entryOf(safetensors.BF16, make([]uint16, keys*c.Hidden), keys, c.Hidden)
	})
	_, _, err = openFolder(t, dir, nil)
	errorSays(t, err, fmt.Sprintf("add %q to its llm_int8_skip_modules", skipped))

	fixture.EditJSON(t, filepath.Join(dir, configFile), map[string]any{"quantization_config": map[string]any{
		"load_in_4bit": true, "bnb_4bit_quant_type": "nf4", "llm_int8_skip_modules": []string{"lm_head", skipped},
	}})
	c, k, err = openFolder(t, dir, nil)
	noError(t, err)
	got, err := readDecoded(k, packed, c.FormatOf(c.sitesOfLayer(1)[0]), c.Heads.QueryWidth(), c.Hidden)
	noError(t, err)
	if !strings.HasPrefix(formatsOf(c, 1), "bf16 nf4") || !slices.Equal(got, want) {
		t.Errorf("layer 1 has %s; the queries' weights are the decoded ones: %v", formatsOf(c, 1), slices.Equal(got, want))
	}
}

func TestRandomPackedWeightsAreSaneAndRepeatable(t *testing.T) {
	const name, cols = "model.layers.0.mlp.experts.3.up_proj.weight", 448
	for _, f := range []kernels.Format{kernels.NF4, kernels.MXFP4} {
		for _, rows := range []int{33, pieceValues/cols + 99} {
			codes, scales := readPacked(t, RandomWeights(1), name, f, rows, cols)
			values := make([]float32, rows*cols)
			packing.Decode(values, f, codes, scales)
			var sum, squares float64
			for _, value := range values {
				sum, squares = sum+float64(value), squares+float64(value*value)
			}
			// In units of 1/sqrt(cols). MXFP4's scales are powers of two, so it cannot come close.
			mean, deviation := sum/float64(rows)/math.Sqrt(cols), math.Sqrt(squares/float64(rows))
			if math.Abs(mean) > 0.1 || deviation < 0.7 || deviation > 1.6 {
				t.Errorf("%d rows of %v: mean %v, deviation %v", rows, f, mean, deviation)
			}
			again, _ := readPacked(t, RandomWeights(1), name, f, rows, cols)
			other, _ := readPacked(t, RandomWeights(2), name, f, rows, cols)
			if !bytes.Equal(codes, again) || bytes.Equal(codes, other) {
				t.Errorf("%d rows of %v do not follow the seed", rows, f)
			}
		}
	}
}

func BenchmarkRandomNF4(b *testing.B) {
	const rows, cols = 12288, 4096
	b.SetBytes(rows * cols / 2)
	for b.Loop() {
		noError(b, RandomWeights(1).ReadPacked("weight", kernels.NF4, rows, cols, func(int, []byte, []byte) {}))
	}
}
