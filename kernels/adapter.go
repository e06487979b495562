package kernels

const (
	// MaxParts is the number of projections that one fused matmul can hold: query, key and value.
	MaxParts = 3
	// RankAlign is the granularity of ranks on the device. A smaller rank is padded with zeros, which
	// get zero gradients and so stay zero.
	RankAlign = 16
)

// Site names one fused matmul of the model, whose outputs are its parts side by side.
// The zero Site is a matmul that no adapter touches.
type Site struct {
	Index  int           // the row of Adapter.Offsets
	Widths [MaxParts]int // multiples of Align that add up to the number of outputs; unused ones are 0
}

// Parts returns the number of projections in s.
func (s Site) Parts() int {
	parts := 0
	for parts < MaxParts && s.Widths[parts] > 0 {
		parts++
	}
	return parts
}

// Adapter is a LoRA adapter as the kernels read it. An adapted part with K inputs and N outputs
// has one block in Weights: A, Rank×K, followed by B, Rank×N (the transpose of PEFT's lora_B), both
// row-major. It adds Scale·(x·Aᵀ)·B to the part's output.
type Adapter struct {
	Weights Tensor // one row
	Offsets Tensor // I32, sites×MaxParts, dense: the block's first element in Weights, or -1 for none
	Rank    int    // a multiple of RankAlign
	Scale   float32
}

// AdamW holds the constants of one optimizer step, as PyTorch's AdamW defines it.
type AdamW struct {
	LearningRate, Beta1, Beta2, Eps, WeightDecay float32
	Correction1, Correction2                     float32 // 1 - beta^step
	GradScale                                    float32 // multiplies the gradient first, to clip it
}
