package cuda

import (
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
)

// windowTraffic runs attention with a window of one page: forward and backward over a prompt with two
// completions, each of the given length, and then one decode step as far on.
func windowTraffic(t *testing.T, b *backend, length int) emulator.Traffic {
	rows, focus := 3*length, kernels.Focus{Window: kernels.PageSize}
	l := smallLimits()
	l.Heads.Query, l.Rows = 1, rows
	h, p := l.Heads, newPlan(t, b, l)
	qkv, dqkv := randomTensor(t, b, rows, h.QKVWidth()), blank(t, b, kernels.BF16, rows, h.QKVWidth())
	dst, lse := blank(t, b, kernels.BF16, rows, h.QueryWidth()), blank(t, b, kernels.F32, rows, h.Query)
	pages := randomTensor(t, b, kernels.PagesFor(rows), h.PageWidth())
	completion := root(length, length)
	completion.Parent = 0
	return countTraffic(t, b, func() {
		p.Load(&kernels.Forest{Segments: []kernels.Segment{root(0, length), completion, completion}})
		b.Attention(dst, lse, qkv, pages, focus, p)
		b.AttentionBackward(dqkv, dst, dst, lse, qkv, focus, p)
		p.Load(decodeForest(rows - 1))
		b.Attention(dst.SliceRows(0, 1), kernels.Tensor{}, qkv.SliceRows(0, 1), pages, focus, p)
	})
}

// Without skipping, twice the length would take twice the reads in decode, and nearly four times in the rest.
func TestTrafficSkipsWhatLiesBeforeAWindow(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	short, long := windowTraffic(t, b, 4*kernels.PageSize), windowTraffic(t, b, 8*kernels.PageSize)
	for name, limit := range map[string]float64{
		"attention_prefill_64": 2.1, "attention_queries_64": 2.1, "attention_keys_64": 2.1, "attention_decode_64": 1.1,
	} {
		growth := float64(long[name].GlobalReads.Bytes) / float64(short[name].GlobalReads.Bytes)
		t.Logf("%s reads %.2f times as much", name, growth)
		if growth > limit {
			t.Errorf("want at most %v", limit)
		}
	}
}
