package tensorname

import (
	"fmt"
	"strings"

	"lockstep/lora"
)

// The tensors outside the layers.
const (
	Embedding = "model.embed_tokens.weight"
	FinalNorm = "model.norm.weight"
	Head      = lora.Head + ".weight"
)

// InLayer returns the full name of one of a layer's modules or tensors.
func InLayer(layer int, name string) string {
	return fmt.Sprintf("model.layers.%d.%s", layer, name)
}

// Router returns the module that chooses a layer's experts.
func Router(family string, layer int) string {
	if family == "gpt_oss" {
		return InLayer(layer, "mlp.router")
	}
	return InLayer(layer, "mlp.gate")
}

// PartsOfExpert returns one expert's share of p as modules of their own, in the order of their rows on the
// device. A Source knows them by these names, however a checkpoint stores them.
func PartsOfExpert(p lora.Projection, expert int) []lora.Projection {
	part := func(name string, outputs int) lora.Projection {
		return lora.Projection{Name: fmt.Sprintf("%s%d.%s", Parent(p.Name), expert, name), In: p.In, Out: outputs}
	}
	if strings.HasSuffix(p.Name, ".gate_up_proj") {
		return []lora.Projection{part("gate_proj", p.Out/2), part("up_proj", p.Out/2)}
	}
	return []lora.Projection{part("down_proj", p.Out)}
}

// Parent returns a dotted name up to and including its last dot.
func Parent(name string) string { return name[:strings.LastIndexByte(name, '.')+1] }
