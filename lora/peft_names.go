package lora

import (
	"fmt"
	"strings"

	"lockstep/internal/safetensors"
)

const (
	peftPrefix = "base_model.model."
	// tinkerHead is the module that Tinker's adapters have in place of Head.
	tinkerHead = "model.unembed_tokens"
	// headCopy is the frozen head, which PEFT by default saves beside an adapter for it.
	headCopy = peftPrefix + Head + ".base_layer.weight"
)

// tinkerExperts has Tinker's names for the matrices of an expert.
var tinkerExperts = map[string]string{"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"}

// peftNames returns the names of a module's two tensors in a PEFT file.
func peftNames(module string) (a, b string) {
	return peftPrefix + module + ".lora_A.weight", peftPrefix + module + ".lora_B.weight"
}

// moduleOf returns the module that holds p's tensors. PEFT wraps the experts' module once for each adapted
// parameter, so that of two, the first lies a level deeper.
func moduleOf(p Projection, adapted func(name string) bool) string {
	switch {
	case p.Experts == 0:
		return p.Name
	case p.kind() == gateUp && adapted(p.parent()+".down_proj"):
		return p.parent() + ".base_layer"
	}
	return p.parent()
}

// wholePair is the whole of p, as PEFT stores it.
func wholePair(p Projection, module string, rank int) pair {
	nameA, nameB := peftNames(module)
	a, b := rankRows(nameA, p.blocks(), rank, p.In), rankColumns(nameB, p.blocks(), rank, p.Out)
	b.interleaved = p.Interleaved
	return pair{projection: p.Name, a: a, b: b, experts: p.blocks(), rank: rank}
}

// swappedPair is wholePair where PEFT took the experts' outputs for their inputs, so that lora_A has the outputs.
func swappedPair(p Projection, module string, rank int) pair {
	nameA, nameB := peftNames(module)
	a, b := rankColumns(nameB, p.Experts, rank, p.In), rankRows(nameA, p.Experts, rank, p.Out)
	b.interleaved = p.Interleaved
	return pair{projection: p.Name, a: a, b: b, experts: p.Experts, rank: rank}
}

// pairs returns the tensors that Write stores.
func (l *Layout) pairs() []pair {
	var pairs []pair
	for _, p := range l.placed {
		pairs = append(pairs, wholePair(p.Projection, moduleOf(p.Projection, l.Adapts), l.Config.Rank))
	}
	return pairs
}

// pairFinder tells which tensors an adapter from elsewhere must have, by its settings and the names in its file.
type pairFinder struct {
	peftConfig
	file *safetensors.Set
}

func (f pairFinder) has(module string) bool {
	a, b := peftNames(module)
	_, hasA := f.file.Tensor(a)
	_, hasB := f.file.Tensor(b)
	return hasA || hasB
}

func (f pairFinder) find(all []Projection) ([]pair, error) {
	swapped, err := f.isSwapped(all)
	if err != nil {
		return nil, err
	}
	var pairs []pair
	for _, p := range all {
		switch {
		// The tensors decide, because "all-linear" does not say whether Tinker trained the head.
		case f.selected[p.Name], p.Name == Head && f.has(tinkerHead):
			pairs = append(pairs, f.whole(p, swapped))
		case p.Experts > 0:
			pairs = append(pairs, f.parts(p)...)
		}
	}
	return pairs, nil
}

func (f pairFinder) whole(p Projection, swapped bool) pair {
	build := wholePair
	if swapped && p.Experts > 0 {
		build = swappedPair
	}
	rank, scale := f.rankAndScale(p.Name)
	found := build(p, f.module(p), rank)
	found.scale = scale
	return found
}

// module is moduleOf for a file that may come from Tinker.
func (f pairFinder) module(p Projection) string {
	tinkers := strings.Replace(p.Name, ".self_attn.", ".attn.", 1) // for gpt-oss
	if p.Name == Head {
		tinkers = tinkerHead
	}
	if p.Experts == 0 && f.has(tinkers) {
		return tinkers
	}
	return moduleOf(p, func(name string) bool { return f.selected[name] })
}

// isSwapped reports whether the experts are stored as by swappedPair. PEFT wrote Qwen3-MoE's so before 0.19.1,
// and gpt-oss's in 0.19.0. Any matrix that is not square shows it.
func (f pairFinder) isSwapped(all []Projection) (bool, error) {
	square, interleaved := false, false
	for _, p := range all {
		interleaved = interleaved || p.Interleaved
		if p.Experts == 0 || !f.selected[p.Name] {
			continue
		}
		if p.In != p.Out {
			name, _ := peftNames(f.module(p))
			a, _ := f.file.Tensor(name)
			return len(a.Shape) == 2 && a.Shape[1] == p.Out, nil
		}
		square = true
	}
	if square && (strings.HasPrefix(f.version, "0.19.0") || strings.HasPrefix(f.version, "0.18.") && !interleaved) {
		return false, fmt.Errorf("PEFT %.20s could take the experts' inputs for their outputs, and square matrices do not show "+
			"whether it did: merge the adapter in that version and use the result as the model", f.version)
	}
	return false, nil
}

// parts finds experts whose gate and up have an A each. These take separate ranks of a block, whose B is block-diagonal.
func (f pairFinder) parts(p Projection) []pair {
	if p.kind() != gateUp {
		return f.part(p, p.kind(), p.Out)
	}
	gates, ups := f.part(p, "gate_proj", p.Out/2), f.part(p, "up_proj", p.Out/2)
	gateRank := 0
	for _, gate := range gates {
		gateRank = max(gateRank, gate.rank)
	}
	for i := range ups {
		ups[i].firstRank, ups[i].firstOutput = gateRank, p.Out/2
	}
	return append(gates, ups...)
}

// part finds one kind of matrix: in Tinker's tensors for all experts, or in a module for each, as in Transformers 4.
func (f pairFinder) part(p Projection, kind string, outputs int) []pair {
	if module := p.parent() + "." + tinkerExperts[kind]; f.has(module) {
		found := f.single(p, module, outputs)
		found.a, found.b, found.experts = f.forAll(found.a, p.Experts), f.forAll(found.b, p.Experts), p.Experts
		return []pair{found}
	}
	var pairs []pair
	for expert := range p.Experts {
		if module := fmt.Sprintf("%s.%d.%s", p.parent(), expert, kind); f.has(module) && f.selectsModule(module) {
			found := f.single(p, module, outputs)
			found.firstExpert = expert
			pairs = append(pairs, found)
		}
	}
	return pairs
}

// single is the pair of a module that is one matrix of one of p's experts.
func (f pairFinder) single(p Projection, module string, outputs int) pair {
	rank, scale := f.rankAndScale(module)
	found := wholePair(Projection{Name: p.Name, In: p.In, Out: outputs}, module, rank)
	found.scale = scale
	return found
}

// forAll gives a factor the first dimension that it has in Tinker's files: the experts, or 1 if they share it.
func (f pairFinder) forAll(one factor, experts int) factor {
	one.expertStride = one.size()
	if t, _ := f.file.Tensor(one.name); len(t.Shape) > 0 && t.Shape[0] == 1 {
		experts, one.expertStride = 1, 0
	}
	one.shape = append([]int{experts}, one.shape...)
	return one
}
