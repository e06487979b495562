package model

import (
	"fmt"
	"strings"

	"lockstep/lora"
)

// The names of the tensors outside the layers.
const (
	embeddingTensor = "model.embed_tokens.weight"
	finalNormTensor = "model.norm.weight"
	headTensor      = lora.Head + ".weight"
)

// Sites returns the fused matmuls that an adapter can change, four to a layer: query, key and value;
// the attention's output; gate and up; down. In a sparse layer the last two are the experts'. The head comes last.
func (c Config) Sites() []lora.Site {
	var sites []lora.Site
	for index := range c.Layers {
		sites = append(sites, c.sitesOfLayer(index)...)
	}
	return append(sites, lora.Site{{Name: lora.Head, In: c.Hidden, Out: c.Vocab}})
}

// sitesPerLayer is the length of sitesOfLayer.
const sitesPerLayer = 4

func (c Config) sitesOfLayer(index int) []lora.Site {
	projection := func(name string, in, out int) lora.Projection {
		return lora.Projection{Name: nameInLayer(index, name), In: in, Out: out}
	}
	queries := c.Heads.Query * c.Heads.Dim
	keys := c.Heads.KV * c.Heads.Dim
	sites := []lora.Site{
		{
			projection("self_attn.q_proj", c.Hidden, queries),
			projection("self_attn.k_proj", c.Hidden, keys),
			projection("self_attn.v_proj", c.Hidden, keys),
		},
		{projection("self_attn.o_proj", queries, c.Hidden)},
		{projection("mlp.gate_proj", c.Hidden, c.FFN), projection("mlp.up_proj", c.Hidden, c.FFN)},
		{projection("mlp.down_proj", c.FFN, c.Hidden)},
	}
	if c.Sparse(index) {
		gateUp := projection("mlp.experts.gate_up_proj", c.Hidden, 2*c.ExpertFFN)
		down := projection("mlp.experts.down_proj", c.ExpertFFN, c.Hidden)
		gateUp.Experts, down.Experts = c.Mixture.Experts, c.Mixture.Experts
		gateUp.Interleaved = c.Family == gptOSS
		sites[2], sites[3] = lora.Site{gateUp}, lora.Site{down}
	}
	return sites
}

func nameInLayer(index int, name string) string {
	return fmt.Sprintf("model.layers.%d.%s", index, name)
}

// routerName returns the module that chooses a layer's experts.
func (c Config) routerName(layer int) string {
	if c.Family == gptOSS {
		return nameInLayer(layer, "mlp.router")
	}
	return nameInLayer(layer, "mlp.gate")
}

// partsOfExpert returns one expert's share of p as modules of their own, in the order of their rows on the
// device. A Source knows them by these names, however a checkpoint stores them.
func partsOfExpert(p lora.Projection, expert int) []lora.Projection {
	part := func(name string, outputs int) lora.Projection {
		return lora.Projection{Name: fmt.Sprintf("%s%d.%s", parentOf(p.Name), expert, name), In: p.In, Out: outputs}
	}
	if strings.HasSuffix(p.Name, ".gate_up_proj") {
		return []lora.Projection{part("gate_proj", p.Out/2), part("up_proj", p.Out/2)}
	}
	return []lora.Projection{part("down_proj", p.Out)}
}

// parentOf returns a dotted name up to and including its last dot.
func parentOf(name string) string { return name[:strings.LastIndexByte(name, '.')+1] }
