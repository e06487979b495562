package bench

import (
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"lockstep/kernels"
	"lockstep/model"
)

const (
	// decodeContext is the length of each sequence in decode attention.
	decodeContext = 1024
	// sinkScore is every head's sink. It takes a good share of a window's attention, so a check would miss it.
	sinkScore = 4
)

// attentionBench holds fused QKV rows. A sequence is any range of them, because its RoPE turns nothing.
type attentionBench struct {
	*session
	heads        kernels.Heads
	host         pattern
	qkv, rotated kernels.Tensor
	rope         kernels.Rope
	focus        kernels.Focus
	plan         kernels.Plan
}

func newAttentionBench(s *session, h kernels.Heads, sequences, length int) *attentionBench {
	b := &attentionBench{session: s, heads: h, rotated: s.tensor(s.dtype, length, h.QKVWidth())}
	b.host, b.qkv = s.activations(length+sequences-1, h.QKVWidth())
	angleZero := slices.Concat(slices.Repeat([]float32{1}, h.Dim/2), make([]float32, h.Dim/2))
	b.rope.Table = s.upload(kernels.F32, length, h.Dim, kernels.Bytes(slices.Repeat(angleZero, length)))
	b.plan = s.plan(kernels.Limits{Heads: h, Width: h.QKVWidth(), Context: length, Rows: max(length, sequences), Segments: sequences})
	return b
}

// setFocus gives b the window, and sinks if c has them.
func (b *attentionBench) setFocus(c model.Config, window int) {
	b.focus.Window = window
	if c.Sinks {
		b.focus.Sinks = b.upload(kernels.F32, 1, c.Heads.Query, kernels.Bytes(slices.Repeat([]float32{sinkScore}, c.Heads.Query)))
	}
}

// store loads the sequence that starts at row first, and puts its keys and values in each pool.
func (b *attentionBench) store(first int, pools ...kernels.Tensor) {
	length := b.rotated.Rows
	b.plan.Load(&kernels.Forest{Segments: []kernels.Segment{segment(0, length, first*kernels.PagesFor(length))}})
	for _, pages := range pools {
		b.device.RopeStore(b.rotated, pages, b.qkv.SliceRows(first, length), b.rope, b.plan)
	}
}

func (b *attentionBench) shape(kind string) string {
	if b.focus.Window > 0 {
		kind += fmt.Sprint(" window ", b.focus.Window)
	}
	return fmt.Sprintf("%s %d/%dx%d", kind, b.heads.Query, b.heads.KV, b.heads.Dim)
}

func benchDecode(s *session, c model.Config, window, sequences int) {
	if !s.wants("Attention") {
		return
	}
	h, visible := c.Heads, seen(decodeContext, window)
	b := newAttentionBench(s, h, sequences, decodeContext)
	b.setFocus(c, window)
	pages := sequences * kernels.PagesFor(decodeContext)
	pools := make([]kernels.Tensor, copiesOf(pages*h.PageWidth()*s.dtype.Size()))
	for i := range pools {
		pools[i] = s.tensor(s.dtype, pages, h.PageWidth())
	}
	dst := s.tensor(s.dtype, sequences, h.QueryWidth())
	if !s.ok() {
		return
	}
	var f kernels.Forest
	for i := range sequences {
		b.store(i, pools...)
		f.Segments = append(f.Segments, segment(decodeContext-1, 1, i*kernels.PagesFor(decodeContext)))
	}
	b.plan.Load(&f)
	queries := b.qkv.SliceRows(decodeContext-1, sequences)
	s.measure(work{
		op: "Attention", shape: b.shape(fmt.Sprint("decode@", decodeContext)), rows: sequences,
		flops: 4 * sequences * visible * h.QueryWidth(),
		bytes: bytesOf(pools[0])/decodeContext*visible + bytesOf(dst, dst),
		run: func(call int) {
			s.device.Attention(dst, kernels.Tensor{}, queries, pools[call%len(pools)], b.focus, b.plan)
		},
		check: func() {
			s.probe(sequences, h.QueryWidth(), func(row, col int) {
				s.expect("dst", dst, row, col, b.output(row, row+decodeContext-1, col))
			})
		},
	})
}

// benchPrefill times one causal sequence, forward and backward.
func benchPrefill(s *session, c model.Config, window, rows int) {
	if !s.wants("Attention", "AttentionBackward") {
		return
	}
	h := c.Heads
	b := newAttentionBench(s, h, 1, rows)
	b.setFocus(c, window)
	pages, lse := s.tensor(s.dtype, kernels.PagesFor(rows), h.PageWidth()), s.tensor(kernels.F32, rows, h.Query)
	dst, dqkv := s.tensor(s.dtype, rows, h.QueryWidth()), s.tensor(s.dtype, rows, h.QKVWidth())
	hostDDst, ddst := s.activations(rows, h.QueryWidth())
	if !s.ok() {
		return
	}
	b.store(0, pages)
	if !s.wants("Attention") {
		s.device.Attention(dst, lse, b.qkv, pages, b.focus, b.plan) // for the backward to read
	}
	product := 0 // the operations in one matmul under the mask
	for row := range rows {
		product += 2 * seen(row+1, window) * h.QueryWidth()
	}
	s.measure(work{
		op: "Attention", shape: b.shape("prefill"), rows: rows, flops: 2 * product, bytes: bytesOf(b.qkv, dst, lse),
		run: func(int) { s.device.Attention(dst, lse, b.qkv, pages, b.focus, b.plan) },
		check: func() {
			s.probe(rows, h.QueryWidth(), func(row, col int) { s.expect("dst", dst, row, col, b.output(0, row, col)) })
		},
	})
	s.measure(work{
		op: "AttentionBackward", shape: b.shape("prefill"), rows: rows, flops: 5 * product, bytes: bytesOf(b.qkv, dqkv, dst, ddst, lse),
		run:   func(int) { s.device.AttentionBackward(dqkv, ddst, dst, lse, b.qkv, b.focus, b.plan) },
		check: func() { b.checkBackward(dqkv, dst, hostDDst) },
	})
}

// columns returns the columns of the key and of the value that go with a column of the queries.
func (b *attentionBench) columns(query int) (key, value int) {
	h := b.heads
	key = h.QueryWidth() + query/h.Dim/(h.Query/h.KV)*h.Dim + query%h.Dim
	return key, key + h.KVWidth()
}

// headAt returns the head that holds the given column.
func (b *attentionBench) headAt(p pattern, row, col int) []float64 {
	return p.walk(row*p.cols+col-col%b.heads.Dim, 1, b.heads.Dim)
}

func (b *attentionBench) scale() float64 { return 1 / math.Sqrt(float64(b.heads.Dim)) }

// probabilities returns the attention that one query head of row pays to the rows from first to itself.
func (b *attentionBench) probabilities(first, row, col int) []float64 {
	key, _ := b.columns(col)
	query, p := b.headAt(b.host, row, col), make([]float64, row-first+1)
	for i := len(p) - seen(len(p), b.focus.Window); i < len(p); i++ {
		p[i] = math.Exp(b.scale() * floats.Dot(query, b.headAt(b.host, first+i, key)))
	}
	total := floats.Sum(p)
	if !b.focus.Sinks.Absent() {
		total += math.Exp(sinkScore)
	}
	floats.Scale(1/total, p)
	return p
}

func (b *attentionBench) output(first, row, col int) sum {
	_, value := b.columns(col)
	return dot(1, b.probabilities(first, row, col), b.host.column(value, row+1)[first:])
}

// checkBackward looks at the end of the sequence, where few rows add to a key's gradient.
func (b *attentionBench) checkBackward(dqkv, dst kernels.Tensor, ddst pattern) {
	h, rows := b.heads, dqkv.Rows
	keyRow, group := rows-3, h.Query/h.KV
	key, value := b.columns(h.QueryWidth() - 1)
	var dkey, dvalue sum
	for row := keyRow; row < rows; row++ {
		for head := h.Query - group; head < h.Query; head++ {
			col := (head+1)*h.Dim - 1
			dout, p := b.headAt(ddst, row, col), b.probabilities(0, row, col)
			mean := floats.Dot(dout, b.read(dst.SliceRows(row, 1).SliceCols(head*h.Dim, h.Dim)))
			dscores := make([]float64, len(p))
			for i := range p {
				dscores[i] = b.scale() * p[i] * (floats.Dot(dout, b.headAt(b.host, i, value)) - mean)
			}
			b.expect("dqkv", dqkv, row, col, dot(1, dscores, b.host.column(key, rows)))
			dkey.add(dscores[keyRow] * b.host.row(row)[col])
			dvalue.add(p[keyRow] * dout[h.Dim-1])
		}
	}
	b.expect("dqkv", dqkv, keyRow, key, dkey)
	b.expect("dqkv", dqkv, keyRow, value, dvalue)
}
