package lora

import (
	"fmt"
	"slices"
	"strings"
)

// Targets that select a group of projections in every layer. MLP includes the experts.
const (
	Attention = "attention"
	MLP       = "mlp"
)

// gateUp is the kind of the experts' first projection, which is gate_proj and up_proj in one.
const gateUp = "gate_up_proj"

// AllTargets returns the Config.Targets that select every projection, Head too.
func AllTargets(sites []Site) []string { return kinds(slices.Concat(sites...)) }

// selection returns the names of the projections that the targets select.
func selection(all []Projection, targets []string) (map[string]bool, error) {
	asked, known := setOf(targets), map[string]bool{}
	selected := map[string]bool{}
	for _, p := range all {
		for _, alias := range p.aliases() {
			known[alias] = true
		}
		gate, up := p.halves()
		hasGate, hasUp := asked.endOf(gate), asked.endOf(up)
		inGroup := p.Name != Head && (len(targets) == 0 || asked[p.group()])
		selected[p.Name] = inGroup || asked.endOf(p.Name) || hasGate && hasUp
		if hasGate != hasUp && !selected[p.Name] {
			return nil, fmt.Errorf("the experts of this model hold gate_proj and up_proj as one matrix, %s: "+
				"name both as LoRA targets, or neither", gateUp)
		}
	}
	for _, target := range targets {
		if !known[target] {
			return nil, errUnknownTarget(all, target)
		}
	}
	return selected, nil
}

func errUnknownTarget(all []Projection, target string) error {
	why := "is not a projection that can be adapted"
	if isRouter(target) && hasExperts(all) {
		why = "is the router, which stays frozen"
	}
	return fmt.Errorf("LoRA target %q %s: choose from %s, or the groups %s and %s",
		target, why, strings.Join(kinds(all), ", "), Attention, MLP)
}

func hasExperts(all []Projection) bool {
	return slices.ContainsFunc(all, func(p Projection) bool { return p.Experts > 0 })
}

// isRouter reports whether a part of the name is what Qwen3-MoE or gpt-oss calls its router.
func isRouter(name string) bool {
	parts := strings.Split(name, ".")
	return slices.Contains(parts, "gate") || slices.Contains(parts, "router")
}

// nameSet holds ends of names.
type nameSet map[string]bool

func setOf(names []string) nameSet {
	set := nameSet{}
	for _, name := range names {
		set[name] = true
	}
	return set
}

// endOf reports whether the set holds the name, or its end after a dot.
func (s nameSet) endOf(name string) bool {
	return slices.ContainsFunc(ends(name), func(end string) bool { return s[end] })
}

// ends returns a name, and what follows each of its dots.
func ends(name string) []string {
	var found []string
	for ; name != ""; _, name, _ = strings.Cut(name, ".") {
		found = append(found, name)
	}
	return found
}

// aliases returns every target that has a part in selecting p.
func (p Projection) aliases() []string {
	if p.Name == Head {
		return []string{Head}
	}
	gate, up := p.halves()
	return slices.Concat(ends(p.Name), ends(gate), ends(up), []string{p.group()})
}

// halves returns the names that the two parts of a gate_up_proj would have, and otherwise empty ones.
func (p Projection) halves() (gate, up string) {
	if p.kind() != gateUp {
		return "", ""
	}
	return p.parent() + ".gate_proj", p.parent() + ".up_proj"
}

// group returns Attention or MLP, for a projection of a layer.
func (p Projection) group() string {
	if strings.Contains(p.Name, ".mlp.") {
		return MLP
	}
	return Attention
}

// parent returns p's name without its last component.
func (p Projection) parent() string { return strings.TrimSuffix(p.Name, "."+p.kind()) }

// kind returns the last component of p's name, such as q_proj.
func (p Projection) kind() string { return p.Name[strings.LastIndex(p.Name, ".")+1:] }

// kinds returns the distinct kinds of the projections, in order of appearance.
func kinds(projections []Projection) []string {
	var found []string
	for _, p := range projections {
		if !slices.Contains(found, p.kind()) {
			found = append(found, p.kind())
		}
	}
	return found
}

// shortestTargets returns targets that select exactly the chosen projections out of all: a kind where
// every layer has it, and full names otherwise.
func shortestTargets(all []Projection, chosen func(Projection) bool) []string {
	var targets []string
	for _, kind := range kinds(all) {
		var names []string
		everyLayer := true
		for _, p := range all {
			switch {
			case p.kind() != kind:
			case chosen(p):
				names = append(names, p.Name)
			default:
				everyLayer = false
			}
		}
		switch {
		case !everyLayer:
		case (kind == "gate_proj" || kind == "up_proj") && hasExperts(all):
			names = []string{"mlp." + kind} // of the dense layers: the kind alone would reach the experts too, also in PEFT
		default:
			names = []string{kind}
		}
		targets = append(targets, names...)
	}
	return targets
}
