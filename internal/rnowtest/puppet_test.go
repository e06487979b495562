package rnowtest

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/jsonfile"
	"lockstep/internal/safetensors"
)

// puppet is a model whose weights are set by hand. Whatever the prompt, it makes its call, if it has one,
// and then gives one of two replies at even odds. A random model would never reach a tool or a reward.
type puppet struct {
	call         string
	right, wrong string
}

func toolCall(name, argument, value string) string {
	return fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": {%q: %q}}\n</tool_call>", name, argument, value)
}

const (
	puppetWidth = 64
	puppetVocab = 1024

	// Tokens. Each of the puppet's texts is one, after those of the fixture's tokenizer.
	endToken   = 482
	rightToken = 489
	wrongToken = 490
	callToken  = 491
)

// What the coordinates of the hidden state mean.
const (
	isOrdinary = iota
	endsTurn
	isCall
	sawCall
	prefersRight // 0 until training moves it
)

// write returns the folder of the model.
func (p puppet) write(t *testing.T) string {
	dir := fixture.LoadWithTokenizer(t, "qwen3").Model
	p.addTokens(t, filepath.Join(dir, "tokenizer.json"))
	config := fmt.Sprintf(`{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": %d,
		"hidden_size": %[2]d, "intermediate_size": %[2]d, "num_hidden_layers": 1, "num_attention_heads": 1,
		"max_position_embeddings": 32768, "rms_norm_eps": 1e-6, "eos_token_id": %d}`, puppetVocab, puppetWidth, endToken)
	must(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(config), 0o666))
	must(t, safetensors.Write(filepath.Join(dir, safetensors.ModelFile), p.weights()))
	return dir
}

func (p puppet) addTokens(t *testing.T, path string) {
	var tokenizer struct {
		Added []map[string]any `json:"added_tokens"`
	}
	must(t, jsonfile.Read(path, &tokenizer))
	for i, text := range []string{p.right, p.wrong, p.call} {
		if text != "" {
			tokenizer.Added = append(tokenizer.Added, map[string]any{"id": rightToken + i, "content": text, "normalized": false})
		}
	}
	fixture.EditJSON(t, path, map[string]any{"added_tokens": tokenizer.Added})
}

func (p puppet) weights() map[string]safetensors.Entry {
	embedding, head := make(matrix, puppetVocab), make(matrix, puppetVocab)
	for token := range embedding {
		embedding[token][isOrdinary] = 1
	}
	// The norms keep only the largest coordinate: endsTurn beats sawCall, which beats isOrdinary.
	embedding[rightToken][endsTurn], embedding[wrongToken][endsTurn] = 1e6, 1e6
	embedding[callToken][endsTurn], embedding[callToken][isCall] = 1e6, 1e6
	// With no queries or keys, attention is the mean over the conversation.
	value, output := make(matrix, puppetWidth), make(matrix, puppetWidth)
	value[isCall][isCall], output[sawCall][isCall] = 1, 1e5

	cue := isOrdinary
	if p.call != "" {
		head[callToken][isOrdinary], cue = 8, sawCall
	}
	head[rightToken][cue], head[wrongToken][cue], head[endToken][endsTurn] = 8, 8, 8
	head[rightToken][prefersRight] = 1
	value[isOrdinary][isOrdinary] = 1 // an input for the adapter

	norm := make(matrix, 1)
	for i := range norm[0] {
		norm[0][i] = 1
	}
	ones, zeros := norm.entry(), make(matrix, puppetWidth).entry()
	ones.Shape = []int{puppetWidth}
	const layer = "model.layers.0."
	return map[string]safetensors.Entry{
		"model.embed_tokens.weight":               embedding.entry(),
		layer + "input_layernorm.weight":          ones,
		layer + "self_attn.q_proj.weight":         zeros,
		layer + "self_attn.k_proj.weight":         zeros,
		layer + "self_attn.v_proj.weight":         value.entry(),
		layer + "self_attn.o_proj.weight":         output.entry(),
		layer + "post_attention_layernorm.weight": ones,
		layer + "mlp.gate_proj.weight":            zeros,
		layer + "mlp.up_proj.weight":              zeros,
		layer + "mlp.down_proj.weight":            zeros,
		"model.norm.weight":                       ones,
		"lm_head.weight":                          head.entry(),
	}
}

type matrix [][puppetWidth]float32

func (m matrix) entry() safetensors.Entry {
	return safetensors.Entry{DType: safetensors.BF16, Shape: []int{len(m), puppetWidth}, Data: func() (data []byte) {
		for _, row := range m {
			for _, value := range row {
				data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(value)>>16))
			}
		}
		return data
	}}
}

// randomModel returns the folder of a tiny model with random weights and room for long rows.
func randomModel(t *testing.T) string {
	dir := fixture.LoadWithTokenizer(t, "qwen3").Model
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), map[string]any{"max_position_embeddings": 32768})
	return dir
}
