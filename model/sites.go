package model

import (
	"lockstep/internal/tensorname"
	"lockstep/lora"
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
		return lora.Projection{Name: tensorname.InLayer(index, name), In: in, Out: out}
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
