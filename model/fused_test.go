package model

import (
	"bytes"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/safetensors"
	"lockstep/internal/tensorname"
	"lockstep/kernels"
	"lockstep/lora"
)

func bytesEntry(data []byte, shape ...int) safetensors.Entry {
	return safetensors.Entry{DType: safetensors.U8, Shape: shape, Data: func() []byte { return data }}
}

func TestInterleavedMXFP4RowsAreSeparatedAcrossPieces(t *testing.T) {
	const experts, hidden, ffn, blockBytes = 2, 64, pieceValues/64 + 32, 16 // a full piece and a short one
	random := rand.NewChaCha8([32]byte{})
	codes, scales := make([]byte, experts*2*ffn*hidden/2), make([]byte, experts*2*ffn*hidden/32)
	_, _ = random.Read(codes)
	for i := range scales {
		scales[i] = byte(i % 251)
	}
	dir := fixture.Load(t, "gpt_oss_mxfp4").Model
	c, err := ReadConfig(dir)
	noError(t, err)
	c.Layers, c.Hidden, c.ExpertFFN, c.Mixture.Experts = 1, hidden, ffn, experts
	editWeights(t, dir, func(entries storedEntries) {
		clear(entries)
		for _, stored := range c.storedTensors() {
			if f := stored.fusion; stored.format == kernels.MXFP4 {
				blocks := experts * f.expertLen() / 32
				entries[stored.name+blocksSuffix] = bytesEntry(codes[:blocks*blockBytes], experts, f.Out, f.In/32, blockBytes)
				entries[stored.name+scalesSuffix] = bytesEntry(scales[:blocks], experts, f.Out, f.In/32)
				continue
			}
			count := 1
			for _, size := range stored.shape {
				count *= size
			}
			entries[stored.name] = entryOf(safetensors.BF16, make([]uint16, count), stored.shape...)
		}
	})
	k, err := OpenCheckpoint(dir, c, nil)
	noError(t, err)
	defer func() { noError(t, k.Close()) }()

	oddRowsOfSecondExpert := func(data []byte, width int) (rows []byte) {
		for pair := range slices.Chunk(data[len(data)/2:], 2*width) {
			rows = append(rows, pair[width:]...)
		}
		return rows
	}
	gotCodes, gotScales := readPacked(t, k, "model.layers.0.mlp.experts.1.up_proj.weight", kernels.MXFP4, ffn, hidden)
	if !bytes.Equal(gotCodes, oddRowsOfSecondExpert(codes, hidden/2)) || !bytes.Equal(gotScales, oddRowsOfSecondExpert(scales, hidden/32)) {
		t.Error("up_proj is not every second row of gate_up_proj")
	}
}

func TestAnMXFP4ScaleThatIsNoNumberIsRefused(t *testing.T) {
	const name = "model.layers.1.mlp.experts.down_proj" + scalesSuffix
	dir := fixture.Load(t, "gpt_oss_mxfp4").Model
	editWeights(t, dir, func(entries storedEntries) { entries[name].Data()[3] = 255 })
	c, k, err := openFolder(t, dir, nil)
	noError(t, err)
	err = k.ReadPacked("model.layers.1.mlp.experts.0.down_proj.weight", kernels.MXFP4, c.Hidden, c.ExpertFFN, nil)
	errorSays(t, err, name, "not a number")
}

func TestExpertsThatDisagreeWithTheConfigAreNamed(t *testing.T) {
	for _, c := range []struct {
		family, key string
		value       any
		want        string
	}{
		{"gpt_oss_mxfp4", "quantization_config", nil, "needs a quantization_config"},
		{"gpt_oss_mxfp4", "intermediate_size", 320, `gate_up_proj_blocks" has shape`},
		{"gpt_oss", "intermediate_size", 320, `gate_up_proj" has shape`},
		{"qwen3_moe", "mlp_only_layers", []int{1}, `"model.layers.1.mlp.gate_proj.weight" is missing`},
		{"qwen3_moe", "moe_intermediate_size", 320, `"model.layers.0.mlp.experts.0.gate_proj.weight" has shape`},
		{"qwen3_moe_fused", "moe_intermediate_size", 320, `"model.layers.0.mlp.experts.gate_up_proj" has shape`},
	} {
		dir := fixture.Load(t, c.family).Model
		fixture.EditJSON(t, filepath.Join(dir, configFile), map[string]any{c.key: c.value})
		_, _, err := openFolder(t, dir, nil)
		errorSays(t, err, c.want)
	}
}

func TestAMissingExpertIsNamed(t *testing.T) {
	const expert = "model.layers.1.mlp.experts.4."
	dir := fixture.Load(t, "qwen3_moe").Model
	editWeights(t, dir, func(entries storedEntries) {
		for name := range entries {
			if strings.HasPrefix(name, expert) {
				delete(entries, name)
			}
		}
	})
	_, _, err := openFolder(t, dir, nil)
	errorSays(t, err, expert+`gate_proj.weight" is missing`)
}

func TestTransposedAndInterleavedExpertsAreSeparated(t *testing.T) {
	const experts, inputs, ffn = 2, 24, 72 // more rows than a band, and no whole number of strips
	stored := make([]uint16, experts*inputs*2*ffn)
	for i := range stored {
		stored[i] = uint16(0x2000 + i)
	}
	path := filepath.Join(t.TempDir(), safetensors.ModelFile)
	noError(t, safetensors.Write(path, storedEntries{"all": entryOf(safetensors.BF16, stored, experts, inputs, 2*ffn)}))
	files, err := safetensors.Open(path)
	noError(t, err)
	k := &Checkpoint{files: files, matrices: map[string]storedMatrix{}}
	defer func() { noError(t, k.Close()) }()
	all, _ := files.Tensor("all")
	projection := lora.Projection{Name: "experts.gate_up_proj", In: inputs, Out: 2 * ffn, Experts: experts, Interleaved: true}
	k.splitExperts(all, &fusion{Projection: projection, transposed: true})

	for expert := range experts {
		for half, part := range tensorname.PartsOfExpert(projection, expert) {
			for i, got := range readWhole(t, k, part.Name+".weight", ffn, inputs) {
				output, input := 2*(i/inputs)+half, i%inputs
				if want := kernels.FromBF16(stored[(expert*inputs+input)*2*ffn+output]); got != want {
					t.Fatalf("%s: value %d is %v, want %v", part.Name, i, got, want)
				}
			}
		}
	}
}
