package kernels

// Backend is one device. It is not safe for concurrent use, but may move between goroutines.
//
// Ops and copies take effect in the order of the calls. Ops may only enqueue their work; they never
// allocate device memory or wait. The first failure sticks, turns later calls into no-ops, and is
// reported by Sync and Download.
type Backend interface {
	Memory
	LayerOps
	ExpertOps
	HeadOps
	OptimizerOps

	// Info describes the device.
	Info() Info
	// Capture records the ops that step calls, without running them. It may call ops only.
	Capture(step func()) (Graph, error)
	// Sync waits for all enqueued work.
	Sync() error
	// Close releases the device, and all memory that was not freed.
	Close() error
}

// Info describes a device.
type Info struct {
	Kind   string // "cpu" or "cuda"
	Name   string // the processor or card
	Detail string // vector instructions and threads, or compute capability and driver
	DType  DType  // of activations, pages and the working copy of an adapter
	Free   int    // bytes that were available when the device was opened
}

// Meter is a Backend that can show its arithmetic peak, for benchmarks to compare kernels with.
type Meter interface {
	// Spin enqueues rounds of the multiply-add instruction that Linear uses, on registers alone and on
	// the whole device, and returns the number of floating-point operations.
	Spin(rounds int) float64
}

// Graph is a recorded sequence of ops.
type Graph interface {
	// Launch enqueues the ops again, on the current contents of their tensors and plan.
	Launch()
	// Free releases the graph.
	Free()
}

// Memory allocates and fills device memory. Host slices may be reused as soon as a call returns.
type Memory interface {
	// Alloc returns uninitialised memory that is aligned to 256 bytes.
	Alloc(size int) (Buffer, error)
	// Free releases a buffer from Alloc, after the ops that are already enqueued.
	Free(b Buffer)
	// Upload copies src to the start of dst.
	Upload(dst Buffer, src []byte)
	// Download waits for all enqueued work and fills dst from the start of src.
	Download(dst []byte, src Buffer) error

	// MatrixBytes returns the size of a Matrix's buffer.
	MatrixBytes(f Format, rows, cols int) int
	// UploadMatrix sets whole rows of w, which is Plain, from firstRow on, to row-major little-endian bf16 values.
	// src may be unaligned. Rows may be set in any order, and all must be set before w is used.
	UploadMatrix(w Matrix, firstRow int, src []byte)
	// UploadPacked is UploadMatrix for a packed format. codes and scales are row-major. A byte of codes
	// has two, the earlier one in its low half.
	UploadPacked(w Matrix, firstRow int, codes, scales []byte)

	// PlanBytes returns the device memory that NewPlan takes.
	PlanBytes(l Limits) int
	// NewPlan returns an empty plan.
	NewPlan(l Limits) (Plan, error)
}

// Linear holds the frozen operands of one fused matmul.
type Linear struct {
	Weight Matrix
	Bias   Tensor // F32, one row; optional
	Site   Site
}

// Rope holds the frozen operands of RopeStore.
type Rope struct {
	// Table is F32, with a row per position: Dim/2 cosines, then Dim/2 sines.
	Table Tensor
	// QueryNorm and KeyNorm are F32 RMSNorm weights of one head. Both are given, or neither.
	QueryNorm, KeyNorm Tensor
	Eps                float32
}

// Focus holds what a layer changes of plain causal attention.
type Focus struct {
	// Window, unless it is 0, is the number of positions that a query sees, its own included.
	Window int
	// Sinks is optional, F32, one dense row with a column per query head. A sink is one more scaled score in the
	// softmax, whose value is zero. It joins last, after the spans are folded.
	Sinks Tensor
}

// Gate says which gated activation SwiGLU computes. The zero Gate is silu(gate)·up.
type Gate struct {
	// Slots, if it is above 1, is the number of results that lie side by side in a row, each from its own gate and up.
	Slots int
	// With a Limit above 0, gate is clamped from above and up from both sides, and the result is
	// gate·sigmoid(Sharpness·gate)·(up + 1). A value at the limit still has a gradient, as in PyTorch.
	Limit, Sharpness float32
}

// LayerOps are the ops of a transformer block. Their tensors have a row per row of the plan's forest.
// Pages is one layer's K/V pool: a row of Heads.PageWidth elements per page, laid out as the back
// end likes.
type LayerOps interface {
	// Embed sets each row of dst to the row of table, which is Plain, that its token names.
	Embed(dst Tensor, table Matrix, p Plan)

	// AddNorm sets sum = x + delta, rounded, and dst = RMSNorm(sum)·weight, where weight is F32.
	// Without delta, sum is absent too and x is normalised. sum may alias x, and dst may alias delta.
	AddNorm(dst, sum, x, delta, weight Tensor, eps float32)
	// AddNormBackward adds to dsum the gradient that ddst causes in the norm's input, sum.
	AddNormBackward(dsum, ddst, sum, weight Tensor, eps float32)

	// Linear sets dst = x·Wᵀ + u·B + bias, with u = Scale·x·Aᵀ, rounded, for each row's adapter. With
	// R for the forest's Rank, u has Site.Parts()·R columns and part i starts at column i·R; what a
	// row's adapter does not use of it is undefined. A row's bits do not depend on R.
	// With the zero Site or a forest without adapters, u is ignored. With the zero Site, p may be nil
	// and the number of rows is free. dst may be F32.
	Linear(dst, u, x Tensor, l Linear, p Plan)
	// LinearBackward sets du = Scale·dy·Bᵀ, rounded, and dx = dy·W + du·A, and adds duᵀ·x and uᵀ·dy to
	// the blocks of A and B in grad, which is F32 and laid out like Adapter.Weights. dx is optional.
	// Every segment has the forest's only adapter. With the zero Site only dx, dy and l are used.
	LinearBackward(dx, grad, du, dy, u, x Tensor, l Linear, p Plan)

	// RopeStore sets dst to the fused QKV rows with each query and key head normalised (if r has norms)
	// and rotated, pairing element i with i + Dim/2, and rounded once. It stores dst's keys and values
	// in the rows' pages, and then makes the forest's page copies. dst may alias qkv.
	RopeStore(dst, pages, qkv Tensor, r Rope, p Plan)
	// RopeBackward turns dqkv, in place, from the gradient of RopeStore's dst into that of its qkv.
	// It reads qkv only if r has norms.
	RopeBackward(dqkv, qkv Tensor, r Rope, p Plan)

	// Attention sets dst to causal softmax attention, scaled by 1/sqrt(Dim), of the queries in qkv over
	// the pages. lse is optional, F32, dense, with a column per query head, and gets the natural
	// log-sum-exp of the scaled scores, and of the sink if there is one.
	Attention(dst, lse, qkv, pages Tensor, f Focus, p Plan)
	// AttentionBackward sets dqkv from ddst and what Attention read and wrote. It takes keys and values
	// from the rows of qkv, so every root is at position 0.
	AttentionBackward(dqkv, ddst, dst, lse, qkv Tensor, f Focus, p Plan)

	// SwiGLU sets dst to the activation of gateUp, a row or slot of which is the gate followed by up.
	SwiGLU(dst, gateUp Tensor, g Gate)
	// SwiGLUBackward sets dgateUp, which may alias gateUp.
	SwiGLUBackward(dgateUp, ddst, gateUp Tensor, g Gate)
}

// Pick names the token that one row of logits scores. On the device it is a dense I32 row of PickWidth.
type Pick struct {
	Token       int32
	Temperature float32 // positive
}

// Draw says how to sample from one row of logits. On the device it is a dense I32 row of DrawWidth.
type Draw struct {
	Temperature float32 // 0 takes the first largest logit, and reports its logprob at temperature 1
	TopP        float32 // 1 keeps all
	TopK        int32   // 0 keeps all
	Uniform     float32 // in [0, 1)
}

// The sizes of Pick and Draw, in I32 elements.
const (
	PickWidth = 2
	DrawWidth = 4
)

// HeadOps turn hidden rows into logprobs and tokens. Logits, logp and lse are F32.
type HeadOps interface {
	// Gather sets dst[i] = src[rows[i]], where rows is I32.
	Gather(dst, src, rows Tensor)
	// Scatter sets dst[rows[i]] = src[i], and leaves dst's other rows as they are. rows is I32, and names
	// no row twice. Where it holds None, the row of src is skipped.
	Scatter(dst, src, rows Tensor)
	// GatherBackward sets each dsrc[r] to the sum of weights[i]·ddst[i] over all i with rows[i] = r, in
	// order, or to zero. rows is ascending and weights is F32.
	GatherBackward(dsrc, ddst, rows, weights Tensor)

	// Logprobs sets lse to the log-sum-exp of logits/temperature, and logp to the picked token's
	// logit/temperature - lse.
	Logprobs(logp, lse, logits, picks Tensor)
	// LogprobsBackward sets dlogits to the gradient of logp: (onehot - softmax)/temperature.
	// dlogits may alias logits if the activation type is F32.
	LogprobsBackward(dlogits, logits, lse, picks Tensor)

	// MultiLogprobs sets a logp for each pick, with the bits of Logprobs, where a row of logits has many.
	// ends is I32: row i has the picks from ends[i-1], or 0, up to ends[i]. A row has at least one, and they
	// have one temperature and distinct tokens.
	MultiLogprobs(logp, logits, picks, ends Tensor)
	// MultiLogprobsBackward sets dlogits to the gradient of the sum of weights[i]·logp[i], where weights is
	// F32. The width of dlogits is that of logits, rounded up to Align, and the added columns get zeros.
	// dlogits may alias logits if the activation type is F32.
	MultiLogprobsBackward(dlogits, logits, picks, ends, weights Tensor)

	// Sample sets tokens, which is I32, and their logp, whose bits equal those of Logprobs.
	// Top-k keeps the logits that reach the k-th largest. Of those, top-p keeps the ones that reach the
	// largest threshold at which they hold TopP of top-k's probability. The token is the first kept one,
	// by id, at which their cumulative probability exceeds Uniform times its total. Whatever the
	// logits hold, NaN included, the token is within the vocabulary. logits may be overwritten.
	Sample(tokens, logp, logits, draws Tensor)
}

// OptimizerOps work on an adapter's flat state: dense tensors of any size that is a multiple of Align.
type OptimizerOps interface {
	// Zero sets every element of dst, of any type, to zero.
	Zero(dst Tensor)
	// Convert rounds src, which is F32, to dst, which has the activation type.
	Convert(dst, src Tensor)
	// SumSquares sets the SquareSums elements of dst, F32, to partial sums of the squares of x, F32.
	SumSquares(dst, x Tensor)
	// AdamW updates the weights and both moments, and sets grad to zero. All are F32.
	AdamW(weights, moment1, moment2, grad Tensor, o AdamW)
}

// SquareSums is the number of partial sums that SumSquares leaves for the host to add.
const SquareSums = 256
