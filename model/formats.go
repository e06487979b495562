package model

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"lockstep/internal/jsonfile"
	"lockstep/internal/tensorname"
	"lockstep/kernels"
	"lockstep/lora"
)

// Quantized returns c with the layers' matmuls and experts in the format that kind names, "none" or "nf4".
// The embedding, the head and routers stay bf16, and what the checkpoint has packed stays as it is.
func (c Config) Quantized(kind string) (Config, error) {
	switch kind {
	case "", "none":
	case "nf4":
		c.Format = kernels.NF4
		if c.Mixture.Experts > 0 {
			c.ExpertFormat = cmp.Or(c.ExpertFormat, kernels.NF4)
		}
	default:
		return Config{}, fmt.Errorf("quantize %q is not supported: use nf4 or none", kind)
	}
	return c, nil
}

// FormatOf returns the format of a layer's matmul on the device. Its parts share one, so if a checkpoint
// has packed only some of them, those are decoded to bf16, as bitsandbytes does before each matmul.
func (c Config) FormatOf(site lora.Site) kernels.Format {
	format := c.wantedFormat(site)
	if site[0].In%format.Block() != 0 || slices.ContainsFunc(site, func(p lora.Projection) bool { return c.Unpacked[p.Name] }) {
		return kernels.Plain
	}
	return format
}

func (c Config) wantedFormat(site lora.Site) kernels.Format {
	if site[0].Experts > 0 {
		return c.ExpertFormat
	}
	return c.Format
}

// unpackable reports whether the shape of some matmul keeps it from the format that c asks for.
func (c Config) unpackable() bool {
	return slices.ContainsFunc(c.layerSites(), func(site lora.Site) bool { return site[0].In%c.wantedFormat(site).Block() != 0 })
}

// layerSites is Sites without the head.
func (c Config) layerSites() []lora.Site { return c.Sites()[:c.Layers*sitesPerLayer] }

// hfQuantization is the quantization_config of config.json.
type hfQuantization struct {
	Method    string   `json:"quant_method"`
	FourBits  bool     `json:"load_in_4bit"`
	EightBits bool     `json:"load_in_8bit"`
	Type      string   `json:"bnb_4bit_quant_type"`
	Skipped   []string `json:"llm_int8_skip_modules"`
}

const insteadOfQuantization = "use the model's bf16, fp16 or fp32 release, with quantize: nf4 to save memory, or its bitsandbytes nf4 release"

func (h hfConfig) setFormats(c *Config, keys map[string]any) error {
	switch q := h.Quantization; {
	case !jsonfile.IsSet(keys["quantization_config"]):
		return nil
	case q.EightBits:
		return fmt.Errorf("quantization_config with load_in_8bit (int8) is not supported: %s", insteadOfQuantization)
	case q.FourBits || q.Method == "bitsandbytes":
		return h.setBitsAndBytes(c)
	case q.Method == "mxfp4" && h.Family == gptOSS:
		c.ExpertFormat = kernels.MXFP4
		block := kernels.MXFP4.Block()
		return checkSizes(size{"hidden_size", c.Hidden, block, c.Hidden}, size{"intermediate_size", c.ExpertFFN, block, c.ExpertFFN})
	case q.Method == "mxfp4":
		return fmt.Errorf("quantization_config with quant_method mxfp4 is supported only for gpt_oss: %s", insteadOfQuantization)
	default:
		return fmt.Errorf("quantization_config with quant_method %q is not supported: %s", q.Method, insteadOfQuantization)
	}
}

func (h hfConfig) setBitsAndBytes(c *Config) error {
	if kind := cmp.Or(h.Quantization.Type, "fp4"); kind != "nf4" {
		return fmt.Errorf("quantization_config with bnb_4bit_quant_type %q is not supported: %s", kind, insteadOfQuantization)
	}
	c.Format, c.Unpacked = kernels.NF4, map[string]bool{}
	// Only in Transformers 4 are experts the linear modules that bitsandbytes replaces.
	if h.Family == qwen3MoE && c.Mixture.Experts > 0 && strings.HasPrefix(h.Version, "4.") {
		c.ExpertFormat = kernels.NF4
	}
	projections := slices.Concat(c.layerSites()...)
	for _, entry := range h.Quantization.Skipped {
		skips := skipRule(entry)
		for _, p := range projections {
			if skips(p) {
				c.Unpacked[p.Name] = true
			}
		}
	}
	return nil
}

// skipRule reads an entry of llm_int8_skip_modules: a run of whole parts of a module's path, its end, or a
// pattern for its start. One that names a single expert stands for all of the layer's, since they share a format.
func skipRule(entry string) func(lora.Projection) bool {
	entry = strings.TrimSuffix(entry, ".")
	pattern, err := regexp.Compile(`^(?:` + entry + `)(?:\.|$)`)
	return func(p lora.Projection) bool {
		return strings.Contains("."+p.Name+".", "."+entry+".") || strings.HasSuffix(p.Name, entry) ||
			err == nil && pattern.MatchString(p.Name) ||
			p.Experts > 0 && strings.HasPrefix(entry, tensorname.Parent(p.Name))
	}
}
