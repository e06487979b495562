package lora

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"lockstep/internal/jsonfile"
)

// peftSettings is what we use of adapter_config.json. Fields of type any have several spellings.
type peftSettings struct {
	Type    string  `json:"peft_type"`
	Rank    int     `json:"r"`
	Alpha   float64 `json:"lora_alpha"`
	RSLoRA  bool    `json:"use_rslora"`
	Bias    string  `json:"bias"`
	Init    any     `json:"init_lora_weights"`
	Targets any     `json:"target_modules"`
	Exclude any     `json:"exclude_modules"`
	Layers  any     `json:"layers_to_transform"`

	Parameters []string        `json:"target_parameters"`
	Ranks      json.RawMessage `json:"rank_pattern"`
	Alphas     json.RawMessage `json:"alpha_pattern"`
	Version    string          `json:"peft_version"`
}

const (
	mergeInPEFT   = "merge the adapter in PEFT and use the result as the model"
	changesRouter = `changes the router (for Qwen3-MoE, "all-linear" does), which stays frozen here: ` + mergeInPEFT
)

// peftConfig is what adapter_config.json means for one model.
type peftConfig struct {
	Config                        // with the usual rank and alpha, and the targets that are in selected
	selected      map[string]bool // the projections that are a module or a parameter of PEFT's
	selectsModule func(name string) bool
	ranks, alphas overrides
	version       string
}

// rankAndScale returns those of one module or parameter.
func (c peftConfig) rankAndScale(name string) (int, float64) {
	own := Config{Rank: int(c.ranks.of(name, float64(c.Rank))), RSLoRA: c.RSLoRA}
	return own.Rank, c.alphas.of(name, c.Alpha) / own.divisor()
}

// peftKeys returns the content of adapter_config.json.
func (l *Layout) peftKeys(baseModel string) map[string]any {
	all := slices.Concat(l.sites...)
	modules := shortestTargets(all, func(p Projection) bool { return p.Experts == 0 && l.Adapts(p.Name) })
	parameters := shortestTargets(all, func(p Projection) bool { return p.Experts > 0 && l.Adapts(p.Name) })
	for i, name := range parameters {
		if !strings.Contains(name, ".") {
			parameters[i] = "mlp.experts." + name
		}
	}
	keys := map[string]any{
		"peft_type":               "LORA",
		"task_type":               "CAUSAL_LM",
		"base_model_name_or_path": baseModel,
		"r":                       l.Config.Rank,
		"lora_alpha":              l.Config.Alpha,
		"use_rslora":              l.Config.RSLoRA,
		"target_modules":          append([]string{}, modules...), // null would be PEFT's default
		"lora_dropout":            0,
		"bias":                    "none",
		"fan_in_fan_out":          false,
		"inference_mode":          true,
	}
	if len(parameters) > 0 {
		keys["target_parameters"] = parameters
	}
	return keys
}

func readPEFTConfig(dir string, sites []Site) (peftConfig, error) {
	path := filepath.Join(dir, peftConfigFile)
	settings := peftSettings{Type: "LORA", Rank: 8, Alpha: 8, Bias: "none"} // PEFT's defaults
	var keys map[string]any
	err := jsonfile.ReadSmall(path, &settings, &keys)
	if errors.Is(err, os.ErrNotExist) {
		return peftConfig{}, fmt.Errorf("%s is not a PEFT adapter folder (that of a run is RUN/adapter): %w", dir, err)
	}
	if err != nil {
		return peftConfig{}, err
	}
	if err := settings.checkSupported(keys); err != nil {
		return peftConfig{}, fmt.Errorf("%s: %w", path, err)
	}
	config, err := settings.resolve(slices.Concat(sites...))
	if err != nil {
		return peftConfig{}, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

func (s peftSettings) resolve(all []Projection) (c peftConfig, err error) {
	c = peftConfig{Config: Config{Rank: s.Rank, Alpha: s.Alpha, RSLoRA: s.RSLoRA}, version: s.Version}
	if err := c.check(); err != nil {
		return c, err
	}
	if c.ranks, err = parseOverrides(s.Ranks); err != nil {
		return c, fmt.Errorf("rank_pattern %w", err)
	}
	if slices.ContainsFunc(c.ranks.values, func(rank float64) bool { return rank < 1 || rank > math.MaxInt32 || rank != math.Trunc(rank) }) {
		return c, errors.New("rank_pattern must give whole ranks of at least 1")
	}
	if c.alphas, err = parseOverrides(s.Alphas); err != nil {
		return c, fmt.Errorf("alpha_pattern %w", err)
	}
	if c.selectsModule, err = s.moduleSelector(all); err != nil {
		return c, err
	}
	if c.selected, err = s.selection(all, c.selectsModule); err != nil {
		return c, err
	}
	c.Targets = shortestTargets(all, func(p Projection) bool { return c.selected[p.Name] })
	return c, nil
}

// checkSupported refuses every setting under which PEFT would compute something else than plain LoRA.
func (s peftSettings) checkSupported(keys map[string]any) error {
	const advice = "is not supported: " + mergeInPEFT
	if s.Type != "LORA" {
		return fmt.Errorf("peft_type %q is not supported, only LORA", s.Type)
	}
	if s.Bias != "none" {
		return fmt.Errorf("bias %q %s", s.Bias, advice)
	}
	// The other methods, such as PiSSA, also rewrite the base weights when the adapter is loaded.
	if method, ok := s.Init.(string); ok && !slices.Contains([]string{"gaussian", "eva", "orthogonal"}, method) {
		return fmt.Errorf("init_lora_weights %q %s", method, advice)
	}
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if changesArithmetic(key) && jsonfile.IsSet(keys[key]) {
			return fmt.Errorf("%q %s", key, advice)
		}
	}
	return nil
}

func changesArithmetic(key string) bool {
	switch key {
	case "modules_to_save", "lora_bias", "fan_in_fan_out", "layer_replication", "trainable_token_indices", "alora_invocation_tokens":
		return true
	case "use_rslora", "runtime_config", "eva_config", "corda_config", "loftq_config":
		return false // supported, or of no effect unless init_lora_weights asks for it
	}
	// PEFT names its variants in these two ways, so this catches future ones too.
	return strings.HasPrefix(key, "use_") || strings.HasSuffix(key, "_config")
}
