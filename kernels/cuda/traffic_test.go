package cuda

// These tests hold the kernels to the bank conflicts and uncoalesced accesses that the emulator counts in
// their PTX. The operands are aligned as a real model's are, and only smaller.

import (
	"maps"
	"slices"
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
)

func countTraffic(t *testing.T, b *backend, work func()) emulator.Traffic {
	t.Helper()
	wait := func() {
		if err := b.Sync(); err != nil {
			t.Fatal(err)
		}
	}
	wait()
	return emulator.CountTraffic(t, func() {
		work()
		wait()
	})
}

func zeros(t *testing.T, b *backend, dtype kernels.DType, rows, cols int) kernels.Tensor {
	x := blank(t, b, dtype, rows, cols)
	b.Upload(x.Buffer(), make([]byte, x.Buffer().Size))
	return x
}

// runMatmuls goes forward through every tile, and backward.
func runMatmuls(t *testing.T, b *backend) {
	const rows, inputs, outputs = 128, 1536, 128
	m := newAdaptedMatmul(t, b, rows, inputs, outputs)
	f := &kernels.Forest{Segments: []kernels.Segment{root(0, rows)}, Adapters: m.adapters[:1]}
	f.Segments[0].Adapter = 0
	m.plan.Load(f)
	y, dx := blank(t, b, kernels.BF16, rows, outputs), blank(t, b, kernels.BF16, rows, inputs)
	u, du := blank(t, b, kernels.BF16, rows, f.Rank()), blank(t, b, kernels.BF16, rows, f.Rank())
	grad := zeros(t, b, kernels.F32, 1, m.adapters[0].Weights.Cols)
	for _, b.device.Processors = range []int{1, 4, 16, 1000} {
		b.Linear(y, u, m.x, m.linear, m.plan)
	}
	for _, b.device.Processors = range []int{1, 1000} {
		b.LinearBackward(dx, grad, du, y, u, m.x, m.linear, m.plan)
	}
	head := kernels.Linear{Weight: m.linear.Weight}
	b.Linear(blank(t, b, kernels.F32, 16, outputs), kernels.Tensor{}, m.x.SliceRows(0, 16), head, nil)
}

// runAttention trains on one sequence, and decodes a group whose prompt is longer than a span.
func runAttention(t *testing.T, b *backend, dim int) {
	const rows = 256
	l := smallLimits()
	l.Heads = kernels.Heads{Query: 8, KV: 2, Dim: dim}
	h, p := l.Heads, newPlan(t, b, l)
	qkv, dqkv := randomTensor(t, b, rows, h.QKVWidth()), blank(t, b, kernels.BF16, rows, h.QKVWidth())
	dst, lse := blank(t, b, kernels.BF16, rows, h.QueryWidth()), blank(t, b, kernels.F32, rows, h.Query)
	pages := randomTensor(t, b, 48, h.PageWidth())
	norm := zeros(t, b, kernels.F32, 1, dim)
	rope := kernels.Rope{Table: zeros(t, b, kernels.F32, rows, dim), QueryNorm: norm, KeyNorm: norm, Eps: 1}

	p.Load(&kernels.Forest{Segments: []kernels.Segment{root(0, rows)}})
	b.RopeStore(dqkv, pages, qkv, rope, p)
	b.Attention(dst, lse, qkv, pages, kernels.Focus{}, p)
	b.AttentionBackward(dqkv, dst, dst, lse, qkv, kernels.Focus{}, p)
	b.RopeBackward(dqkv, qkv, rope, p)

	p.Load(sharing(11*kernels.PageSize-1, 9, 9, 9))
	b.Attention(dst.SliceRows(0, 4), kernels.Tensor{}, qkv.SliceRows(0, 4), pages, kernels.Focus{}, p)
}

// runRowOps runs the ops that pass once over their rows.
func runRowOps(t *testing.T, b *backend) {
	const rows, width, vocabulary = 2, 2048, 32768
	x, y, sum := randomTensor(t, b, rows, width), randomTensor(t, b, rows, width), randomTensor(t, b, rows, width)
	weight := zeros(t, b, kernels.F32, 1, width)
	b.AddNorm(y, sum, x, y, weight, 1)
	b.AddNormBackward(x, y, sum, weight, 1)

	gateUp := randomTensor(t, b, rows, 2*width)
	b.SwiGLU(y, gateUp, kernels.Gate{})
	b.SwiGLUBackward(blank(t, b, kernels.BF16, rows, 2*width), y, gateUp, kernels.Gate{})

	logits := blank(t, b, kernels.F32, rows, vocabulary)
	var values []float32
	for _, value := range randomValues(rows, vocabulary) {
		values = append(values, kernels.FromBF16(value))
	}
	b.Upload(logits.Buffer(), kernels.Bytes(values))
	picks, draws := blank(t, b, kernels.I32, rows, kernels.PickWidth), blank(t, b, kernels.I32, rows, kernels.DrawWidth)
	b.Upload(picks.Buffer(), kernels.Bytes([]kernels.Pick{{Temperature: 1}, {Temperature: 1}}))
	b.Upload(draws.Buffer(), kernels.Bytes([]kernels.Draw{
		{Temperature: 1, TopP: 1, Uniform: 0.5}, {Temperature: 1, TopP: 0.9, TopK: 50, Uniform: 0.5},
	}))
	logp, lse := blank(t, b, kernels.F32, rows, 1), blank(t, b, kernels.F32, rows, 1)
	b.Logprobs(logp, lse, logits, picks)
	b.LogprobsBackward(blank(t, b, kernels.BF16, rows, vocabulary), logits, lse, picks)
	b.Sample(blank(t, b, kernels.I32, rows, 1), logp, logits, draws)
}

// sectorLimits is the most sectors that a kernel's global accesses may take, as a multiple of the fewest
// that could hold their bytes. No kernel may have a bank conflict.
var sectorLimits = map[string]struct{ reads, writes float64 }{
	"linear_large":           {1, 1},
	"linear_medium":          {1, 1},
	"linear_small":           {1, 1},
	"linear_thin":            {1, 1},
	"linear_backward_large":  {1, 1},
	"linear_backward_medium": {1, 1},
	"lora_project":           {1, 1.1},
	"lora_fold":              {1, 1},
	"lora_gradients":         {1, 1},
	"swiglu":                 {1, 1},
	"swiglu_backward":        {1, 1},

	"expert_linear_large":          {1, 1},
	"expert_linear_medium":         {1, 1},
	"expert_linear_thin":           {1, 1},
	"expert_linear_backward_large": {1, 1},
	"expert_lora_gradients":        {1, 1},
	"route":                        {1, 1},
	"route_backward":               {1, 1},
	"combine":                      {1, 1},
	"combine_backward":             {1, 1},

	// The narrow result is stored in pairs, and a tile's record one field at a time.
	"expert_lora_project": {1, 2},
	"group_slots":         {1, 1.05},

	// A step takes only a word or two of a row's scales. The rest of their sector serves the next steps.
	"packed_linear_large":                 {1.2, 1},
	"packed_linear_medium":                {1.2, 1},
	"packed_linear_small":                 {1.2, 1},
	"packed_linear_thin":                  {1.2, 1},
	"packed_linear_backward_large":        {1.2, 1},
	"packed_expert_linear_large":          {1.05, 1},
	"packed_expert_linear_medium":         {1.05, 1},
	"packed_expert_linear_thin":           {1.05, 1},
	"packed_expert_linear_backward_large": {1.05, 1},

	// The excess is a few floats for each row and head: lse, delta, and a span's maximum and sum.
	"attention_prefill_64":  {1, 1.05},
	"attention_prefill_128": {1, 1.05},
	"attention_shared_64":   {1, 1.15},
	"attention_shared_128":  {1, 1.15},
	"attention_decode_64":   {1.05, 1.1},
	"attention_decode_128":  {1.05, 1.1},
	"attention_fold":        {1, 1},
	"attention_queries_64":  {1.05, 1.25},
	"attention_queries_128": {1.05, 1.25},
	"attention_keys_64":     {1.2, 1},
	"attention_keys_128":    {1.2, 1},

	// A thread reads its sector of fp32 in two requests, one right after the other. Both count.
	"add_norm":          {1.5, 1},
	"add_norm_backward": {1.5, 1},
	"rope_store":        {1.5, 1},
	"rope_backward":     {1.5, 1},
	"logprobs":          {2, 1},
	"logprobs_backward": {2, 1},
	"sample":            {2, 1},
}

func TestTrafficOfHotKernels(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	traffic := countTraffic(t, b, func() {
		runMatmuls(t, b)
		runPacked(t, b)
		for _, rows := range []int{16, 64, 256} { // one for each tile
			runExperts(t, b, kernels.Plain, rows)
			runExperts(t, b, kernels.MXFP4, rows)
		}
		runAttention(t, b, 64)
		runAttention(t, b, 128)
		runRowOps(t, b)
	})
	t.Log("\n", traffic)
	if ran, want := slices.Sorted(maps.Keys(traffic)), slices.Sorted(maps.Keys(sectorLimits)); !slices.Equal(ran, want) {
		t.Fatalf("%v ran, and %v have limits", ran, want)
	}
	for name, kernel := range traffic {
		check := func(kind string, accesses emulator.Accesses, limit float64) {
			if accesses.Ratio() > limit {
				t.Errorf("%s: %s cost %.3f times the ideal, and the limit is %v; the worst is at PTX line %d",
					name, kind, accesses.Ratio(), limit, accesses.Worst())
			}
		}
		check("shared reads", kernel.SharedReads, 1)
		check("shared writes", kernel.SharedWrites, 1)
		check("global reads", kernel.GlobalReads, sectorLimits[name].reads)
		check("global writes", kernel.GlobalWrites, sectorLimits[name].writes)
	}
}

func TestTrafficOfASharedPrompt(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	const rows, promptPages, ownPages = 8, 4, 2
	l := smallLimits()
	l.Heads = kernels.Heads{Query: 2, KV: 1, Dim: 128}
	h, p := l.Heads, newPlan(t, b, l)
	qkv, dst := randomTensor(t, b, rows, h.QKVWidth()), blank(t, b, kernels.BF16, rows, h.QueryWidth())
	pages := randomTensor(t, b, rows*(promptPages+ownPages), h.PageWidth())
	for common, want := range map[int]int{0: rows * (promptPages + ownPages), promptPages: promptPages + rows*ownPages} {
		p.Load(sharing((promptPages+ownPages)*kernels.PageSize-1, slices.Repeat([]int{common}, rows-1)...))
		read := int64(0)
		for _, kernel := range countTraffic(t, b, func() { b.Attention(dst, kernels.Tensor{}, qkv, pages, kernels.Focus{}, p) }) {
			read += kernel.GlobalReads.Bytes
		}
		// Queries, records and softmax states come on top.
		got := float64(read) / float64(h.PageWidth()*kernels.BF16.Size())
		t.Logf("%d pages in common: %.1f pages' worth of bytes read", common, got)
		if got < float64(want) || got > float64(want+2) {
			t.Errorf("want %d to %d", want, want+2)
		}
	}
}
