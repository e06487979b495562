package model

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// FuzzReadConfig checks that a config.json which is accepted describes a model that can be computed.
func FuzzReadConfig(f *testing.F) {
	for _, settings := range []string{
		`"qwen3","hidden_size":128,"num_attention_heads":4,"num_key_value_heads":2,"head_dim":64,"rms_norm_eps":1e-6,"rope_theta":1e6`,
		`"qwen2","use_sliding_window":true,"sliding_window":99999,"layer_types":["sliding_attention"],"architectures":["Qwen2ForCausalLM"]`,
		`"llama","rope_scaling":{"rope_type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4,"original_max_position_embeddings":64}`,
		`"llama","rope_parameters":{"rope_type":"linear","factor":2e0,"rope_theta":5e5},"max_position_embeddings":512,"auto_map":{}`,
		`"qwen3_moe","num_experts":8,"decoder_sparse_step":2,"mlp_only_layers":[1],"rope_scaling":{"type":"yarn","factor":4,"mscale":1,"beta_fast":8}`,
		`"gpt_oss","num_hidden_layers":2,"swiglu_limit":7,"quantization_config":{"quant_method":"mxfp4"}`,
		`"qwen3","quantization_config":{"load_in_4bit":true,"bnb_4bit_quant_type":"nf4","llm_int8_skip_modules":["model.layers.*.mlp"]}`,
		`"llama","Model_type":"other"`,
	} {
		f.Add(`{"model_type":` + settings + "}")
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, text string) {
		noError(t, os.WriteFile(filepath.Join(dir, configFile), []byte(text), 0o600))
		c, err := ReadConfig(dir)
		if err != nil {
			if !strings.Contains(err.Error(), configFile) {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		if min(c.Layers, c.Hidden, c.FFN+c.ExpertFFN, c.Vocab, c.MaxPositions, c.Heads.KV) < 1 || len(c.RopeFrequencies) != c.Heads.Dim/2 {
			t.Errorf("got %+v", c)
		}
		if _, known := familyDefaults(c.Family); !known {
			t.Errorf("got the family %q", c.Family)
		}
		for _, frequency := range c.RopeFrequencies {
			if angle := float64(frequency * float32(c.MaxPositions)); !(angle >= 0) || math.IsInf(angle, 0) {
				t.Fatalf("the last position has the angle %v", angle)
			}
		}
	})
}
