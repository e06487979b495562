package lora

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"lockstep/internal/jsonfile"
)

// FuzzPEFTConfig checks that an adapter_config.json which is accepted means the same after we write it again.
func FuzzPEFTConfig(f *testing.F) {
	f.Add(`{"peft_type":"LORA","r":4,"lora_alpha":1.5e1,"use_rslora":true,"target_modules":"all-linear","exclude_modules":["0.mlp.up_proj"]}`)
	f.Add(`{"target_modules":["q_proj","model.layers.0.mlp.down_proj"],"layers_to_transform":[1],"init_lora_weights":"eva"}`)
	f.Add(`{"target_modules":".*\\.(q|v)_proj","bias":"none","use_dora":false,"rank_pattern":{}}`)
	f.Add(`{"target_parameters":["1.mlp.experts.down_proj"],"rank_pattern":{".*\\.down_proj":4,"q_proj":2},"alpha_pattern":null}`)
	dir, sites := f.TempDir(), sparseSites("qwen3_moe")
	read := func(t *testing.T, text []byte) (Config, error) {
		noError(t, os.WriteFile(filepath.Join(dir, peftConfigFile), text, 0o600))
		config, err := readPEFTConfig(dir, sites)
		return config.Config, err
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, err := read(t, []byte(text))
		if err != nil {
			if !strings.Contains(err.Error(), peftConfigFile) {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		layout, err := NewLayout(sites, config)
		if err != nil || len(config.Targets) == 0 {
			return
		}
		if scale := float64(layout.Scale); math.IsNaN(scale) || math.IsInf(scale, 0) {
			t.Errorf("%+v has the scale %v", config, scale)
		}
		written, err := jsonfile.Encode(layout.peftKeys("base"))
		noError(t, err)
		if again, err := read(t, written); !reflect.DeepEqual(again, config) {
			t.Errorf("%+v is read back as %+v, %v", config, again, err)
		}
	})
}
