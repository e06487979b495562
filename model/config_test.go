package model

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"lockstep/internal/jsonfile"
)

func noError(t testing.TB, err error) {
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

func readConfigText(t *testing.T, text string) (Config, error) {
	t.Helper()
	dir := t.TempDir()
	noError(t, os.WriteFile(filepath.Join(dir, configFile), []byte(text), 0o666))
	return ReadConfig(dir)
}

func TestConfigsResolveAsInTransformers(t *testing.T) {
	var cases []struct {
		Name string
		File json.RawMessage
		Want Config
	}
	noError(t, jsonfile.Read("testdata/configs.json", &cases))
	for _, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			got, err := readConfigText(t, string(c.File))
			noError(t, err)
			for i, want := range c.Want.RopeFrequencies {
				// PyTorch's float32 power may be off in the last place, and its reciprocal then in two.
				if places := int32(math.Float32bits(got.RopeFrequencies[i]) - math.Float32bits(want)); max(places, -places) <= 2 {
					got.RopeFrequencies[i] = want
				}
			}
			if !reflect.DeepEqual(got, c.Want) {
				t.Errorf("got  %+v\nwant %+v", got, c.Want)
			}
		})
	}
}

func TestUnsupportedSettingsAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ family, settings, want string }{
		{"mixtral", `"num_local_experts": 8`, `model_type "mixtral" is not supported: use a qwen3, qwen3_moe`},
		{"qwen3_vl", `"vision_config": {"depth": 2}`, "vision"},
		{"deepseek_v3", `"kv_lora_rank": 512`, "latent attention"},
		{"qwen3_next", `"linear_num_key_heads": 16`, "linear attention"},
		{"qwen3_5", `"text_config": {"layer_types": ["linear_attention"]}`, "linear attention"},
		{"qwen3", `"num_experts": 8`, "num_experts"},
		{"qwen3_moe", `"num_experts": 513`, "num_experts must be from 1 to 512"},
		{"qwen3_moe", `"num_experts": 8, "num_local_experts": 16`, "disagree"},
		{"qwen3_moe", `"num_experts": 4`, "num_experts_per_tok must be from 1 to 4"},
		{"qwen3_moe", `"num_experts_per_tok": 17`, "num_experts_per_tok must be from 1 to 16"},
		{"qwen3_moe", `"moe_intermediate_size": 100`, "moe_intermediate_size 100"},
		{"qwen3_moe", `"decoder_sparse_step": 0`, "decoder_sparse_step"},
		{"gpt_oss", `"swiglu_limit": 0`, "swiglu_limit"},
		{"qwen3", `"quantization_config": {"quant_method": "fp8"}`, `"fp8" is not supported: use the model's bf16`},
		{"qwen3", `"quantization_config": {"quant_method": "gptq", "bits": 4}`, `"gptq"`},
		{"qwen3", `"quantization_config": {"quant_method": "awq"}`, `"awq"`},
		{"qwen3", `"quantization_config": {"quant_method": "bitsandbytes", "load_in_8bit": true}`, "int8"},
		{"qwen3", `"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": true}`, `"fp4"`},
		{"qwen3", `"quantization_config": {"quant_method": "mxfp4"}`, "only for gpt_oss"},
		{"gpt_oss", `"intermediate_size": 48, "quantization_config": {"quant_method": "mxfp4"}`, "intermediate_size 48"},
		{"qwen3", `"architectures": ["Qwen3ForSequenceClassification"]`, "architectures"},
		{"llama", `"auto_map": {"AutoModelForCausalLM": "own.Model"}`, "auto_map"},
		{"llama", `"hidden_act": "gelu"`, `hidden_act "gelu"`},
		{"llama", `"is_causal": false`, "is_causal"},
		{"llama", `"sliding_window": 128`, "sliding_window 128"},
		{"qwen2", `"use_sliding_window": true, "sliding_window": 0`, "sliding_window"},
		{"qwen3", `"num_hidden_layers": 1, "layer_types": ["sliding_attention"]`, "use_sliding_window"},
		{"qwen3", `"layer_types": ["full_attention", "full_attention"]`, "layer_types has 2 entries"},
		{"qwen3", `"layer_types": ["linear_attention"]`, "linear_attention"},
		{"qwen3", `"rope_scaling": {"type": "yarn", "factr": 4}`, "needs a positive factor"},
		{"qwen3", `"rope_scaling": {"type": "yarn", "factor": -4}`, "rope_scaling of type yarn"},
		{"qwen3", `"rope_parameters": {"rope_type": "yarn", "factor": 4, "attention_factor": 0}`, "attention_factor"},
		{"llama", `"rope_scaling": {"rope_type": "linear", "factor": 2}`, `"linear"`},
		{"llama", `"rope_scaling": {"rope_type": "llama3", "factor": 8}`, "low_freq_factor"},
		{"llama", `"rope_scaling": {"type": "llama3", "factor": 1e-60, "low_freq_factor": 1, "high_freq_factor": 4}`, "not finite"},
		{"qwen3", `"rope_parameters": {"full_attention": {"rope_theta": 5}}`, "by layer type"},
		{"llama", `"partial_rotary_factor": 0.5`, "partial_rotary_factor"},
		{"llama", `"rope_parameters": {"partial_rotary_factor": 0.5}`, "partial_rotary_factor"},
		{"llama", `"rope_theta": 0`, "rope_theta"},
		{"llama", `"head_dim": 96`, "head_dim 96"},
		{"qwen2", `"hidden_size": 2560`, "head_dim 80"},
		{"qwen3", `"hidden_size": 100`, "hidden_size 100"},
		{"qwen3", `"intermediate_size": 100`, "intermediate_size 100"},
		{"qwen3", `"num_key_value_heads": 5`, "num_key_value_heads 5"},
		{"llama", `"num_attention_heads": 0`, "num_attention_heads"},
		{"llama", `"num_hidden_layers": 1000000000`, "num_hidden_layers"},
		{"llama", `"rms_norm_eps": -1`, "rms_norm_eps"},
		{"llama", "\n" + `"vocab_size": "big"`, ":2: vocab_size"},
	} {
		_, err := readConfigText(t, `{"model_type": "`+c.family+`", `+c.settings+`}`)
		errorSays(t, err, configFile, c.want)
	}
}

func TestAWindowAsLongAsTheContextIsFullAttention(t *testing.T) {
	c, err := readConfigText(t, `{"model_type": "qwen2", "use_sliding_window": true, "sliding_window": 32768}`)
	noError(t, err)
	if c.Windows != nil {
		t.Errorf("got the windows %v", c.Windows)
	}
}
