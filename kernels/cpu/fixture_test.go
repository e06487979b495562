package cpu

import (
	"math/rand/v2"
	"slices"
	"testing"

	"lockstep/kernels"
)

// fixture makes operands on one back end.
type fixture struct {
	testing.TB
	kernels.Backend
	rng *rand.Rand
}

func newFixture(t testing.TB, o Options) fixture {
	return fixture{t, open(t, o), rand.New(rand.NewPCG(1, 2))}
}

func (f fixture) tensor(dtype kernels.DType, rows, cols int) kernels.Tensor {
	buffer, err := f.Alloc(rows * cols * dtype.Size())
	must(f, err)
	return kernels.View(buffer, dtype, rows, cols)
}

func values(t kernels.Tensor) []float32 { return elements[float32](t.Addr, t.Rows*t.Cols) }

// integers returns values from -2 to 2, whose sums are exact in any order.
func (f fixture) integers(rows, cols int) kernels.Tensor {
	t := f.tensor(kernels.F32, rows, cols)
	dst := values(t)
	for i := range dst {
		dst[i] = float32(f.rng.IntN(5) - 2)
	}
	return t
}

func (f fixture) matrix(src kernels.Tensor) kernels.Matrix {
	buffer, err := f.Alloc(f.MatrixBytes(kernels.Plain, src.Rows, src.Cols))
	must(f, err)
	bits := make([]uint16, src.Rows*src.Cols)
	for i, x := range values(src) {
		bits[i] = kernels.ToBF16(x)
	}
	w := kernels.Matrix{Buf: buffer, Rows: src.Rows, Cols: src.Cols}
	f.UploadMatrix(w, 0, kernels.Bytes(bits))
	return w
}

// stack returns equal matrices. Packed ones have random codes and scales of 1.
func (f fixture) stack(format kernels.Format, count, rows, cols int) kernels.Stack {
	size := f.MatrixBytes(format, rows, cols)
	memory, err := f.Alloc(count * kernels.RoundUp(size, kernels.BufferAlign))
	must(f, err)
	s := kernels.Stack{First: kernels.Matrix{Buf: memory.Slice(0, size), Rows: rows, Cols: cols, Format: format}, Count: count}
	if format == kernels.Plain {
		f.UploadMatrix(s.First, 0, kernels.Bytes(slices.Repeat([]uint16{kernels.ToBF16(1)}, rows*cols)))
	} else {
		codes, scales := f.randomCodes(format, rows*cols)
		f.UploadPacked(s.First, 0, codes, scales)
	}
	for i := 1; i < count; i++ {
		f.Upload(s.At(i).Buf, elements[byte](s.First.Buf.Addr, size))
	}
	return s
}

func (f fixture) randomCodes(format kernels.Format, count int) (codes, scales []byte) {
	codes = make([]byte, count/codesPerByte)
	for i := range codes {
		codes[i] = byte(f.rng.Uint32())
	}
	one := map[kernels.Format][]byte{kernels.NF4: kernels.Bytes([]float32{1}), kernels.MXFP4: {127}}[format]
	return codes, slices.Repeat(one, count/format.Block())
}

// adapter returns an adapter for every part of one site.
func (f fixture) adapter(site kernels.Site, inputs, rank int) kernels.Adapter {
	offsets := f.tensor(kernels.I32, 1, kernels.MaxParts)
	size := 0
	for part, width := range site.Widths[:site.Parts()] {
		elements[int32](offsets.Addr, kernels.MaxParts)[part] = int32(size)
		size += rank * (inputs + width)
	}
	return kernels.Adapter{Weights: f.integers(1, size), Offsets: offsets, Rank: rank, Scale: 1}
}

// expertAdapter returns an adapter with a block for each expert of one site.
func (f fixture) expertAdapter(m kernels.Mixture, inputs, outputs, rank int) kernels.Adapter {
	offsets := f.tensor(kernels.I32, 1, kernels.MaxParts) // which are zero
	return kernels.Adapter{Weights: f.integers(1, m.Experts*rank*(inputs+outputs)), Offsets: offsets, Rank: rank, Scale: 1}
}

func (f fixture) logits(rows int, m kernels.Mixture) kernels.Tensor {
	t := f.tensor(kernels.F32, rows, m.Experts)
	dst := values(t)
	for i := range dst {
		dst[i] = f.rng.Float32()
	}
	return t
}

func (f fixture) plan(h kernels.Heads, forest *kernels.Forest) kernels.Plan {
	return f.sparsePlan(h, kernels.Mixture{}, forest)
}

func (f fixture) sparsePlan(h kernels.Heads, m kernels.Mixture, forest *kernels.Forest) kernels.Plan {
	p, err := f.NewPlan(kernels.Limits{
		Heads: h, Mixture: m, Context: 4096, Rows: forest.Rows(), Segments: len(forest.Segments),
		Copies: len(forest.Copies), Adapters: len(forest.Adapters), Rank: forest.Rank(),
	})
	must(f, err)
	p.Load(forest)
	return p
}

// sequence returns a forest of one segment on the first pages.
func sequence(rows int, adapters ...kernels.Adapter) *kernels.Forest {
	s := kernels.Segment{Parent: kernels.None, Adapter: len(adapters) - 1, Tokens: make([]int32, rows)}
	for page := range kernels.PagesFor(rows) {
		s.Pages = append(s.Pages, int32(page))
	}
	return &kernels.Forest{Segments: []kernels.Segment{s}, Adapters: adapters}
}

var smolHeads = kernels.Heads{Query: 9, KV: 3, Dim: 64}

// none stands for an absent operand.
var none kernels.Tensor
