package model

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	format "github.com/nlpodyssey/safetensors"

	"lockstep/internal/fixture"
	"lockstep/internal/safetensors"
	"lockstep/internal/tensorname"
	"lockstep/kernels"
)

type storedEntries = map[string]safetensors.Entry

func entryOf[T float32 | uint16 | int32](dtype safetensors.DType, values []T, shape ...int) safetensors.Entry {
	return safetensors.Entry{DType: dtype, Shape: shape, Data: func() []byte { return kernels.Bytes(values) }}
}

// editWeights rewrites the model in dir as one file, after edit has changed its tensors.
func editWeights(t *testing.T, dir string, edit func(storedEntries)) {
	t.Helper()
	files, err := safetensors.OpenModel(dir)
	noError(t, err)
	entries := storedEntries{}
	for _, name := range files.Names() {
		stored, _ := files.Tensor(name)
		data, err := stored.Read(nil)
		if err != nil {
			t.Fatal(err)
		}
		entries[name] = safetensors.Entry{DType: stored.DType, Shape: stored.Shape, Data: func() []byte { return data }}
	}
	edit(entries)
	noError(t, safetensors.Write(filepath.Join(dir, safetensors.ModelFile), entries))
	noError(t, files.Close())
}

func openFolder(t *testing.T, dir string, notice func(string)) (Config, *Checkpoint, error) {
	t.Helper()
	c, err := ReadConfig(dir)
	noError(t, err)
	k, err := OpenCheckpoint(dir, c, notice)
	if err == nil {
		t.Cleanup(func() { noError(t, k.Close()) })
	}
	return c, k, err
}

// readWhole returns a tensor of the given shape, and checks that its pieces come in order.
func readWhole(t *testing.T, s Source, name string, shape ...int) []float32 {
	t.Helper()
	shape = append([]int{1}, shape...)
	rows, cols := shape[len(shape)-2], shape[len(shape)-1]
	var values []float32
	noError(t, s.Read(name, rows, cols, func(firstRow int, bf16 []byte) {
		if firstRow*cols != len(values) {
			t.Fatalf("%s: row %d comes after %d values", name, firstRow, len(values))
		}
		for i := 0; i < len(bf16); i += 2 {
			values = append(values, kernels.FromBF16(uint16(bf16[i])|uint16(bf16[i+1])<<8))
		}
	}))
	if len(values) != rows*cols {
		t.Fatalf("%s: %d values for %d×%d", name, len(values), rows, cols)
	}
	return values
}

func TestCheckpointsFromTransformersOpen(t *testing.T) {
	for _, family := range fixture.Families() {
		c, k, err := openFolder(t, fixture.Load(t, family).Model, func(text string) { t.Errorf("notice: %s", text) })
		noError(t, err)
		for _, stored := range c.storedTensors() {
			readWhole(t, k, stored.name, stored.shape...)
		}
		errorSays(t, k.Read(tensorname.Embedding, c.Hidden, c.Vocab, nil), tensorname.Embedding)
	}
}

func TestWiderTypesAreRoundedWithOneNotice(t *testing.T) {
	const vocab, hidden = pieceValues/64 + 5, 64 // a full piece and a short one
	dir := fixture.Load(t, "qwen3").Model
	fixture.EditJSON(t, filepath.Join(dir, configFile), map[string]any{"vocab_size": vocab})
	table := make([]float32, vocab*hidden)
	for i := range table {
		table[i] = float32(i)
	}
	editWeights(t, dir, func(entries storedEntries) {
		entries[tensorname.Embedding] = entryOf(safetensors.F32, table, vocab, hidden)
		// 1 + 2^-8 and 1 + 3·2^-8 both lie halfway between bf16 values.
		entries[tensorname.FinalNorm] = entryOf(safetensors.F16, slices.Repeat([]uint16{0x3c04, 0x3c0c}, hidden/2), hidden)
	})
	var notices []string
	_, k, err := openFolder(t, dir, func(text string) { notices = append(notices, text) })
	noError(t, err)

	if !slices.Equal(notices, []string{"the model's fp16 and fp32 weights are rounded to bf16"}) {
		t.Errorf("notices: %q", notices)
	}
	if got := readWhole(t, k, tensorname.FinalNorm, hidden); got[0] != 1 || got[1] != 1+1.0/64 {
		t.Errorf("ties were rounded to %v, not to even", got[:2])
	}
	for i, got := range readWhole(t, k, tensorname.Embedding, vocab, hidden) {
		if got != kernels.FromBF16(kernels.ToBF16(table[i])) {
			t.Fatalf("value %d is %v", i, got)
		}
	}
}

func TestATiedMatrixMayBeStoredUnderEitherName(t *testing.T) {
	c, k, err := openFolder(t, fixture.Load(t, "qwen3").Model, nil)
	noError(t, err)
	want := readWhole(t, k, tensorname.Embedding, c.Vocab, c.Hidden)
	for _, keepEmbedding := range []bool{true, false} {
		dir := fixture.Load(t, "qwen3").Model
		editWeights(t, dir, func(entries storedEntries) {
			entries[tensorname.Head] = entries[tensorname.Embedding]
			entries["model.layers.0.self_attn.rotary_emb.inv_freq"] = entryOf(safetensors.F32, make([]float32, 64), 64)
			if !keepEmbedding {
				delete(entries, tensorname.Embedding)
			}
		})
		_, k, err := openFolder(t, dir, func(text string) { t.Errorf("notice: %s", text) })
		noError(t, err)
		if !slices.Equal(readWhole(t, k, tensorname.Embedding, c.Vocab, c.Hidden), want) {
			t.Errorf("with the embedding kept (%v), the matrix differs", keepEmbedding)
		}
	}
}

func TestWeightsThatDisagreeWithTheConfigAreNamed(t *testing.T) {
	for _, c := range []struct {
		family, key string
		value       any
		want        string
	}{
		{"qwen3", "tie_word_embeddings", false, `"lm_head.weight" is missing: if the model uses its embedding`},
		{"qwen2", "tie_word_embeddings", true, `"lm_head.weight" differs`},
		{"qwen3", "attention_bias", true, `"model.layers.0.self_attn.q_proj.bias" is missing`},
		{"llama", "mlp_bias", false, `"model.layers.0.mlp.down_proj.bias" has no place`},
		{"llama", "num_hidden_layers", 1, `"model.layers.1.input_layernorm.weight" has no place`},
		{"llama", "num_hidden_layers", 3, `"model.layers.2.input_layernorm.weight" is missing`},
		{"qwen2", "vocab_size", 1032, `"model.embed_tokens.weight" has shape [1031 56], but config.json gives [1032 56]`},
	} {
		dir := fixture.Load(t, c.family).Model
		fixture.EditJSON(t, filepath.Join(dir, configFile), map[string]any{c.key: c.value})
		_, _, err := openFolder(t, dir, nil)
		errorSays(t, err, c.want)
	}
}

func TestIntegerWeightsAreRefused(t *testing.T) {
	dir := fixture.Load(t, "qwen3").Model
	editWeights(t, dir, func(entries storedEntries) {
		entries[tensorname.FinalNorm] = entryOf(format.I32, make([]int32, 64), 64)
	})
	_, _, err := openFolder(t, dir, nil)
	errorSays(t, err, tensorname.FinalNorm, "I32")
}

func TestRandomWeightsAreSaneAndRepeatable(t *testing.T) {
	for _, c := range []struct {
		name            string
		rows, cols      int
		mean, deviation float64
	}{
		{"model.layers.0.mlp.up_proj.weight", pieceValues/400 + 99, 400, 0, 0.05},
		{"model.layers.0.self_attn.q_norm.weight", 1, 4099, 1, 0.05},
		{"model.layers.0.self_attn.q_proj.bias", 1, 4096, 0, 0.05},
	} {
		values := readWhole(t, RandomWeights(1), c.name, c.rows, c.cols)
		var sum, squares float64
		for _, value := range values {
			sum += float64(value) - c.mean
			squares += (float64(value) - c.mean) * (float64(value) - c.mean)
		}
		offset, deviation := sum/float64(len(values)), math.Sqrt(squares/float64(len(values)))
		if math.Abs(offset) > c.deviation/10 || math.Abs(deviation/c.deviation-1) > 0.1 {
			t.Errorf("%s: mean %v, deviation %v", c.name, c.mean+offset, deviation)
		}
		if !slices.Equal(values, readWhole(t, RandomWeights(1), c.name, c.rows, c.cols)) {
			t.Errorf("%s: the same seed gives other values", c.name)
		}
		if slices.Equal(values, readWhole(t, RandomWeights(2), c.name, c.rows, c.cols)) {
			t.Errorf("%s: another seed gives the same values", c.name)
		}
	}
}

func BenchmarkRandomWeights(b *testing.B) {
	const rows, cols = 12288, 4096
	b.SetBytes(2 * rows * cols)
	for b.Loop() {
		noError(b, RandomWeights(1).Read("weight", rows, cols, func(int, []byte) {}))
	}
}
