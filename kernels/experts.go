package kernels

// The largest mixture that the expert ops take.
const (
	MaxExperts = 512
	MaxActive  = 16
)

// Mixture is the shape of a sparse MLP: each row goes through Active of the Experts. The zero Mixture is a dense model.
type Mixture struct {
	Experts, Active int
}

// Experts holds the frozen operands of one matmul of every expert.
type Experts struct {
	Weights Stack
	Bias    Tensor // F32, a row per expert; optional
	// Site has one part. An adapter has a block for each expert, one after another from the part's offset.
	Site Site
}

// ExpertOps are the ops of a sparse MLP, for the Mixture of the plan's limits. Their tensors have a row per row of
// the plan's forest. A row has a slot for each of its active experts, and a tensor of slots has them side by side.
// Nothing that the host does depends on which experts are chosen, so one graph serves for any.
type ExpertOps interface {
	// Route gives each row's slots, in order, the experts with the largest logits; of equal ones, the lower index
	// comes first. A NaN counts as -Inf, so whatever the logits hold, a row's experts are distinct and exist.
	// It sets choices, I32, to them, and weights, F32, to their softmax probabilities: among themselves if
	// normalise is set, and otherwise among all experts. Both are dense, with a column per slot. logits is F32.
	// The plan keeps the slots grouped by expert for the matmuls, until the next Route or Load.
	Route(choices, weights, logits Tensor, normalise bool, p Plan)
	// RouteBackward sets dlogits, whose stride is a multiple of Align, from dweights, which is like weights.
	RouteBackward(dlogits, dweights, choices, logits Tensor, normalise bool, p Plan)

	// ExpertLinear sets each slot of dst to the bits that Linear would give with the slot's expert. x has
	// slots, or one input that they share. u has slots of R columns, with R for the forest's Rank, and is
	// ignored in a forest without adapters.
	ExpertLinear(dst, u, x Tensor, e Experts, p Plan)
	// ExpertLinearBackward is LinearBackward for each expert over its slots, in the order of the rows. dx has
	// slots even if x has not. An expert without slots leaves its gradient as it is.
	ExpertLinearBackward(dx, grad, du, dy, u, x Tensor, e Experts, p Plan)

	// Combine sets dst to the sum of weights[i]·slot i, from the first slot on, by fused multiply-adds in fp32.
	// It takes any number of rows and slots. Without weights, they are 1.
	Combine(dst, slots, weights Tensor)
	// CombineBackward sets dslots, which may alias slots, and dweights.
	CombineBackward(dslots, dweights, ddst, slots, weights Tensor)
}
