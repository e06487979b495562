package lora

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"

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
}

func (l *Layout) peftConfig(baseModel string) map[string]any {
	adapted := map[string]bool{}
	for _, p := range l.placed {
		adapted[p.Name] = true
	}
	targets := shortestTargets(slices.Concat(l.sites...), func(p Projection) bool { return adapted[p.Name] })
	return map[string]any{
		"peft_type":               "LORA",
		"task_type":               "CAUSAL_LM",
		"base_model_name_or_path": baseModel,
		"r":                       l.Config.Rank,
		"lora_alpha":              l.Config.Alpha,
		"use_rslora":              l.Config.RSLoRA,
		"target_modules":          targets,
		"lora_dropout":            0,
		"bias":                    "none",
		"fan_in_fan_out":          false,
		"inference_mode":          true,
	}
}

func readPEFTConfig(dir string, sites []Site) (Config, error) {
	path := filepath.Join(dir, peftConfigFile)
	settings := peftSettings{Type: "LORA", Rank: 8, Alpha: 8, Bias: "none"} // PEFT's defaults
	var keys map[string]any
	err := jsonfile.ReadSmall(path, &settings, &keys)
	if errors.Is(err, os.ErrNotExist) {
		return Config{}, fmt.Errorf("%s is not a PEFT adapter folder (that of a run is RUN/adapter): %w", dir, err)
	}
	if err != nil {
		return Config{}, err
	}
	if err := settings.checkSupported(keys); err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	targets, err := settings.targets(slices.Concat(sites...))
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return Config{Rank: settings.Rank, Alpha: settings.Alpha, RSLoRA: settings.RSLoRA, Targets: targets}, nil
}

// checkSupported refuses every setting under which PEFT would compute something else than plain LoRA.
func (s peftSettings) checkSupported(keys map[string]any) error {
	const advice = "is not supported: merge the adapter in PEFT and use the result as the model"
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
	case "rank_pattern", "alpha_pattern", "modules_to_save", "lora_bias", "fan_in_fan_out", "layer_replication",
		"target_parameters", "trainable_token_indices", "alora_invocation_tokens":
		return true
	case "use_rslora", "runtime_config", "eva_config", "corda_config", "loftq_config":
		return false // supported, or of no effect unless init_lora_weights asks for it
	}
	// PEFT names its variants in these two ways, so this catches future ones too.
	return strings.HasPrefix(key, "use_") || strings.HasSuffix(key, "_config")
}

// targets resolves PEFT's ways to select modules into a list for Config.Targets.
func (s peftSettings) targets(all []Projection) ([]string, error) {
	switch text, _ := s.Targets.(string); {
	case s.Targets == nil:
		s.Targets = []any{"q_proj", "v_proj"} // PEFT's default for all our families
	case strings.EqualFold(text, "all-linear"):
		s.Targets = listOf(slices.DeleteFunc(kinds(all), func(kind string) bool { return kind == Head }))
	}
	included, err := moduleMatcher("target_modules", s.Targets)
	if err != nil {
		return nil, err
	}
	excluded, err := moduleMatcher("exclude_modules", s.Exclude)
	if err != nil {
		return nil, err
	}
	targets := shortestTargets(all, func(p Projection) bool {
		named := included(p) || p.Name == Head && included(Projection{Name: tinkerHead})
		return named && !excluded(p) && s.inChosenLayer(p)
	})
	if len(targets) == 0 {
		return nil, fmt.Errorf("target_modules %q selects none of this model's projections: only %s can be adapted",
			fmt.Sprint(s.Targets), strings.Join(kinds(all), ", "))
	}
	return targets, nil
}

// moduleMatcher reads a setting that is null, a list of ends of names, or a pattern for whole names.
func moduleMatcher(key string, setting any) (func(Projection) bool, error) {
	if pattern, ok := setting.(string); ok {
		expression, err := regexp2.Compile(`\A(?:`+pattern+`)\z`, regexp2.RE2)
		if err != nil {
			return nil, fmt.Errorf("%s %q is not a valid regular expression", key, pattern)
		}
		// A pattern that times out selects nothing, and its tensors are then refused by name.
		expression.MatchTimeout = time.Second
		timedOut := false
		return func(p Projection) bool {
			if timedOut {
				return false
			}
			found, err := expression.MatchString(p.Name)
			timedOut = err != nil
			return found
		}, nil
	}
	list, ok := setting.([]any)
	if !ok && setting != nil {
		return nil, fmt.Errorf("%s must be a list of names or a regular expression", key)
	}
	names := make([]string, len(list))
	for i, name := range list {
		names[i] = fmt.Sprint(name)
	}
	set := setOf(names)
	return func(p Projection) bool { return set.endOf(p.Name) }, nil
}

// inChosenLayer applies layers_to_transform which, as in PEFT, spares targets that are full names.
func (s peftSettings) inChosenLayer(p Projection) bool {
	layers, _ := s.Layers.([]any)
	if single, ok := s.Layers.(float64); ok {
		layers = []any{single}
	}
	targets, isList := s.Targets.([]any)
	if len(layers) == 0 || !isList || slices.Contains(targets, any(p.Name)) {
		return true
	}
	for component := range strings.SplitSeq(p.Name, ".") {
		if index, err := strconv.Atoi(component); err == nil {
			return slices.Contains(layers, any(float64(index)))
		}
	}
	return false
}

func listOf(names []string) []any {
	list := make([]any, len(names))
	for i, name := range names {
		list[i] = name
	}
	return list
}
