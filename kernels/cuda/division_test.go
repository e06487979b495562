package cuda

// These tests stand on both sides of each threshold at which the back end divides its work differently,
// which the shared suite cannot know of. They run on the emulator, and on a card if there is one.

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
)

func onEachDevice(t *testing.T, test func(*testing.T, *backend)) {
	t.Run("emulated", func(t *testing.T) {
		emulator.Use(t)
		test(t, open(t))
	})
	t.Run("GPU", func(t *testing.T) { test(t, openGPU(t)) })
}

func randomValues(rows, cols int) []uint16 {
	random := rand.New(rand.NewPCG(uint64(rows), uint64(cols)))
	values := make([]uint16, rows*cols)
	for i := range values {
		values[i] = kernels.ToBF16(float32(random.NormFloat64()))
	}
	return values
}

func randomTensor(t *testing.T, b *backend, rows, cols int) kernels.Tensor {
	x := blank(t, b, kernels.BF16, rows, cols)
	b.Upload(x.Buffer(), kernels.Bytes(randomValues(rows, cols)))
	return x
}

// adaptedMatmul is a matmul of one part with two adapters.
type adaptedMatmul struct {
	linear   kernels.Linear
	adapters []kernels.Adapter
	x        kernels.Tensor
	plan     *plan
}

func newAdaptedMatmul(t *testing.T, b *backend, rows, inputs, outputs int) adaptedMatmul {
	const rank = 32
	offsets := blank(t, b, kernels.I32, 1, kernels.MaxParts)
	b.Upload(offsets.Buffer(), kernels.Bytes([]int32{0, -1, -1}))
	weights := randomTensor(t, b, 2, rank*(inputs+outputs))
	l := smallLimits()
	l.Rows, l.Width, l.Adapters, l.Rank = rows, max(inputs, outputs), 2, rank
	m := adaptedMatmul{
		linear: kernels.Linear{
			Weight: kernels.Matrix{Buf: randomTensor(t, b, outputs, inputs).Buffer(), Rows: outputs, Cols: inputs},
			Site:   kernels.Site{Widths: [kernels.MaxParts]int{outputs}},
		},
		adapters: []kernels.Adapter{
			{Weights: weights.SliceRows(0, 1), Offsets: offsets, Rank: rank, Scale: 0.3},
			{Weights: weights.SliceRows(1, 1), Offsets: offsets, Rank: rank, Scale: 0.3},
		},
		x:    randomTensor(t, b, rows, inputs),
		plan: newPlan(t, b, l),
	}
	// Huge first and last terms that cancel make the order of a sum show through the rounding to bf16.
	setEnds(b, m.x, 1<<18, -1<<18)
	setEnds(b, kernels.View(weights.Buffer(), kernels.BF16, rank, inputs), 1, 1)
	setEnds(b, kernels.View(m.linear.Weight.Buf, kernels.BF16, outputs, inputs), 1, 1)
	return m
}

// setEnds sets the first and last column of x.
func setEnds(b *backend, x kernels.Tensor, first, last float32) {
	for i := range x.Rows {
		row := x.SliceRows(i, 1)
		b.Upload(row.Buffer(), kernels.Bytes([]uint16{kernels.ToBF16(first)}))
		b.Upload(row.SliceCols(x.Cols-1, 1).Buffer(), kernels.Bytes([]uint16{kernels.ToBF16(last)}))
	}
}

// run gives adapter i the next rows[i] rows, and returns the bytes of the first adapter's dst and u.
func (m adaptedMatmul) run(t *testing.T, rows ...int) (dst, u []byte) {
	b := m.plan.backend
	f := &kernels.Forest{Adapters: m.adapters}
	for i, count := range rows {
		f.Segments = append(f.Segments, root(0, count))
		f.Segments[i].Adapter = i
	}
	m.plan.Load(f)
	dstTensor := blank(t, b, kernels.BF16, f.Rows(), m.linear.Weight.Rows)
	uTensor := blank(t, b, kernels.BF16, f.Rows(), f.Rank())
	b.Linear(dstTensor, uTensor, m.x.SliceRows(0, f.Rows()), m.linear, m.plan)
	return download(t, b, dstTensor.SliceRows(0, rows[0]).Buffer()), download(t, b, uTensor.SliceRows(0, rows[0]).Buffer())
}

func TestBitsOfChunksSideBySideOrInTurn(t *testing.T) {
	onEachDevice(t, func(t *testing.T, b *backend) {
		m := newAdaptedMatmul(t, b, splitRows+1, 2056, 8)
		_, sideBySide := m.run(t, splitRows)
		_, inTurn := m.run(t, splitRows+1)
		if !bytes.HasPrefix(inTurn, sideBySide) {
			t.Error("u differs")
		}
	})
}

func TestBitsOfEveryTile(t *testing.T) {
	onEachDevice(t, func(t *testing.T, b *backend) {
		const rows, outputs = 130, 136
		m := newAdaptedMatmul(t, b, rows, 328, outputs)
		results := map[string][]byte{}
		for _, processors := range []int{1, 8, 32, 1000} {
			b.device.Processors = processors
			results[chooseTile(forwardTiles(), rows, []int{outputs}, processors).name], _ = m.run(t, 100, rows-100)
		}
		for _, tile := range forwardTiles() {
			if len(results[tile.name]) == 0 || !bytes.Equal(results[tile.name], results["large"]) {
				t.Errorf("the %s tile did not run, or differs from the large one", tile.name)
			}
		}
	})
}

func TestBitsBesideADivergedAdapter(t *testing.T) {
	onEachDevice(t, func(t *testing.T, b *backend) {
		m := newAdaptedMatmul(t, b, 8, 64, 64)
		want, _ := m.run(t, 3, 5)
		diverged := m.adapters[1].Weights.Buffer()
		b.Upload(diverged, bytes.Repeat([]byte{0xff}, diverged.Size)) // NaN
		if got, _ := m.run(t, 3, 5); !bytes.Equal(got, want) {
			t.Error("the first adapter's rows changed")
		}
	})
}

// cancellingSpans returns pages whose last span has the keys of the first, and the opposite of its huge
// values. That makes the order of the fold show through the rounding to bf16.
func cancellingSpans(t *testing.T, b *backend, h kernels.Heads, spans int) kernels.Tensor {
	elements := randomValues(spans*spanPages, h.PageWidth())
	first, last := elements[:spanPages*h.PageWidth()], elements[(spans-1)*spanPages*h.PageWidth():]
	for i, element := range first {
		last[i] = element
		if isValue := i%h.PageWidth() >= h.PageWidth()/2; isValue {
			huge := kernels.FromBF16(element) * (1 << 18)
			first[i], last[i] = kernels.ToBF16(huge), kernels.ToBF16(-huge)
		}
	}
	pages := blank(t, b, kernels.BF16, spans*spanPages, h.PageWidth())
	b.Upload(pages.Buffer(), kernels.Bytes(elements))
	return pages
}

func TestBitsOfSpansSideBySideOrInTurn(t *testing.T) {
	onEachDevice(t, func(t *testing.T, b *backend) {
		const manyRows, spans = maxSpanTiles/2 + 1, 4
		l := smallLimits()
		l.Rows, l.Segments = manyRows, manyRows
		p := newPlan(t, b, l)
		qkv := randomTensor(t, b, manyRows, l.Heads.QKVWidth())
		pages := cancellingSpans(t, b, l.Heads, spans)
		firstRow := func(rows, wantShare int) []byte {
			p.Load(decodeForest(append([]int{spans*kernels.SpanSize - 1}, make([]int, rows-1)...)...))
			if p.spanShare != wantShare {
				t.Fatalf("%d rows have %d tiles each, want %d", rows, p.spanShare, wantShare)
			}
			dst, lse := blank(t, b, kernels.BF16, rows, l.Heads.QueryWidth()), blank(t, b, kernels.F32, rows, l.Heads.Query)
			b.Attention(dst, lse, qkv.SliceRows(0, rows), pages, kernels.Focus{}, p)
			return slices.Concat(download(t, b, dst.SliceRows(0, 1).Buffer()), download(t, b, lse.SliceRows(0, 1).Buffer()))
		}
		if !bytes.Equal(firstRow(1, spans), firstRow(manyRows, 1)) {
			t.Error("the output or its log-sum-exp differs")
		}
	})
}
