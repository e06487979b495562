package lora

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"
)

// selection returns the projections that target_modules and target_parameters select.
func (s peftSettings) selection(all []Projection, selectsModule func(name string) bool) (map[string]bool, error) {
	if err := s.checkParameters(all); err != nil {
		return nil, err
	}
	parameters, selected := setOf(s.Parameters), map[string]bool{}
	for _, p := range all {
		if p.Experts > 0 && parameters.endOf(p.Name) || p.Experts == 0 && selectsModule(p.Name) {
			selected[p.Name] = true
		}
	}
	// Experts may also be modules of their own, which only the tensors show.
	if len(selected) == 0 && !hasExperts(all) {
		return nil, fmt.Errorf("target_modules %q selects none of this model's projections: only %s can be adapted",
			fmt.Sprint(s.Targets), strings.Join(kinds(all), ", "))
	}
	return selected, nil
}

func (s peftSettings) checkParameters(all []Projection) error {
	sparse := hasExperts(all)
	for _, name := range s.Parameters {
		switch kind := (Projection{Name: name}).kind(); {
		case !sparse:
			return fmt.Errorf("target_parameters is only for experts, which this model has not: if the adapter is for it, %s", mergeInPEFT)
		case isRouter(name):
			return fmt.Errorf("%.100q in target_parameters %s", name, changesRouter)
		case kind != gateUp && kind != "down_proj":
			return fmt.Errorf("%.100q in target_parameters is not the experts' %s or down_proj: %s", name, gateUp, mergeInPEFT)
		}
	}
	return nil
}

// moduleSelector combines PEFT's ways to select modules.
func (s peftSettings) moduleSelector(all []Projection) (func(name string) bool, error) {
	switch text, _ := s.Targets.(string); {
	case s.Targets == nil && len(s.Parameters) == 0:
		s.Targets = []any{"q_proj", "v_proj"} // PEFT's default for all our dense families
	case strings.EqualFold(text, "all-linear"):
		linear := []any{"gate_proj", "up_proj"} // as modules of single experts too
		for _, kind := range slices.DeleteFunc(kinds(all), func(kind string) bool { return kind == Head }) {
			linear = append(linear, kind)
		}
		s.Targets = linear
	}
	included, err := moduleMatcher("target_modules", s.Targets)
	if err != nil {
		return nil, err
	}
	excluded, err := moduleMatcher("exclude_modules", s.Exclude)
	if err != nil {
		return nil, err
	}
	fullNames := listed(s.Targets)
	return func(name string) bool {
		named := included(name) || name == Head && included(tinkerHead)
		return named && !excluded(name) && s.inChosenLayer(name, fullNames)
	}, nil
}

// moduleMatcher reads a setting that is null, a list of ends of names, or a pattern for whole names.
func moduleMatcher(key string, setting any) (func(name string) bool, error) {
	if pattern, ok := setting.(string); ok {
		expression, err := regexp2.Compile(`\A(?:`+pattern+`)\z`, regexp2.RE2)
		if err != nil {
			return nil, fmt.Errorf("%s %q is not a valid regular expression", key, pattern)
		}
		// A pattern that times out selects nothing, and its tensors are then refused by name.
		expression.MatchTimeout = time.Second
		timedOut := false
		return func(name string) bool {
			if timedOut {
				return false
			}
			found, err := expression.MatchString(name)
			timedOut = err != nil
			return found
		}, nil
	}
	if _, ok := setting.([]any); !ok && setting != nil {
		return nil, fmt.Errorf("%s must be a list of names or a regular expression", key)
	}
	return listed(setting).endOf, nil
}

// listed returns the names in a setting, if it is a list.
func listed(setting any) nameSet {
	list, _ := setting.([]any)
	names := nameSet{}
	for _, name := range list {
		names[fmt.Sprint(name)] = true
	}
	return names
}

// inChosenLayer applies layers_to_transform which, as in PEFT, spares targets that are full names.
func (s peftSettings) inChosenLayer(name string, fullNames nameSet) bool {
	layers, _ := s.Layers.([]any)
	if single, ok := s.Layers.(float64); ok {
		layers = []any{single}
	}
	_, isList := s.Targets.([]any)
	if len(layers) == 0 || !isList || fullNames[name] {
		return true
	}
	for component := range strings.SplitSeq(name, ".") {
		if index, err := strconv.Atoi(component); err == nil {
			return slices.Contains(layers, any(float64(index)))
		}
	}
	return false
}
