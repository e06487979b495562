package bench

import (
	"math"
	"slices"
	"testing"

	"lockstep/kernels"
)

func (l lazy) Route(choices, weights, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	l.Backend.Route(choices, weights, logits, normalise, p)
	l.spoil(weights)
}

func (l lazy) RouteBackward(dlogits, dweights, choices, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	l.Backend.RouteBackward(dlogits, dweights, choices, logits, normalise, p)
	l.spoil(dlogits)
}

func (l lazy) ExpertLinear(dst, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	l.Backend.ExpertLinear(dst, u, x, e, p)
	l.spoil(dst)
}

func (l lazy) ExpertLinearBackward(dx, grad, du, dy, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	l.Backend.ExpertLinearBackward(dx, grad, du, dy, u, x, e, p)
	l.spoil(dx)
}

func (l lazy) Combine(dst, slots, weights kernels.Tensor) {
	l.Backend.Combine(dst, slots, weights)
	l.spoil(dst)
}

func (l lazy) CombineBackward(dslots, dweights, ddst, slots, weights kernels.Tensor) {
	l.Backend.CombineBackward(dslots, dweights, ddst, slots, weights)
	l.spoil(dslots)
}

func TestKernelsCoversExpertsWindowsAndPackedWeights(t *testing.T) {
	o := tinyKernels
	o.Models, o.Quantize, o.Rows, o.Rank = []string{"tiny-moe"}, "nf4", []int{1, 70}, 16
	report, err := Kernels(t.Context(), openCPU(t), o)
	if err != nil {
		t.Fatal(err)
	}
	for _, op := range Ops() {
		if !slices.ContainsFunc(report.Timings, func(timing Timing) bool { return timing.Op == op && timing.Share > 0 }) {
			t.Errorf("%s was not timed", op)
		}
	}
	for _, want := range []struct {
		op, format, shape string
		rows, flops       int
	}{
		{"Linear", "nf4", "out 128x128", 1, 2 * (128*128 + 16*256)},
		{"ExpertLinear", "mxfp4", "down 96x128, 2 of 6", 70, 2 * 70 * 2 * (96*128 + 16*224)},
		{"Attention", "", "decode@1024 window 32 2/1x64", 1, 4 * 32 * 128},
		{"Attention", "", "prefill window 32 2/1x64", 70, 4 * (32*33/2 + 38*32) * 128},
	} {
		if !slices.ContainsFunc(report.Timings, func(got Timing) bool {
			return got.Op == want.op && got.Format == want.format && got.Shape == want.shape && got.Rows == want.rows &&
				math.Abs(got.GFLOPS*got.Seconds*1e9-float64(want.flops)) < 0.5
		}) {
			t.Errorf("no timing is %+v:\n%v", want, report)
		}
	}
}

func TestDecodeCountsActiveExpertsAndPackedWeights(t *testing.T) {
	o := tinyDecode
	o.Model, o.Quantize, o.Batches = "tiny-moe", "nf4", []int{1, 2}
	report, err := Decode(t.Context(), openCPU(t), o)
	if err != nil {
		t.Fatal(err)
	}
	// A weight has 4.5 bits in NF4 and 4.25 in MXFP4. The adapter and the cache are fp32.
	const attention, router = 128*(2*128+2*64)*4.5/8 + 4*16*(2*256+2*192), 2 * 6 * 128
	const expert, head, cached = 3*128*96*4.25/8 + 4*16*(320+224), 2 * 32 * 128, 4 * 2 * 64 * (32 + 76)
	for i, experts := range []float64{2, 2 + 2*4.0/6} {
		b := report.Batches[i]
		if got, want := b.GBPS*b.Seconds*1e9, 2*(attention+router+experts*expert)+head+float64(b.Batch*cached); math.Abs(got-want) > 0.5 {
			t.Errorf("batch %d counts %v bytes, want %v", b.Batch, got, want)
		}
	}
	requireMentions(t, report, "quantize", "tiny-moe in nf4")
}

func TestStepTrainsPackedWeightsAndExperts(t *testing.T) {
	for _, name := range []string{"tiny", "tiny-moe"} {
		var weights []int
		for _, quantize := range []string{"none", "nf4"} {
			o := tinySteps
			o.Model, o.Quantize, o.Steps, o.NoReuse = name, quantize, 1, true
			report, err := Step(t.Context(), openCPU(t), o)
			if err != nil || !(report.Steps[0].GradNorm > 0) {
				t.Fatalf("%s with %s: got error %v and report %v", name, quantize, err, report)
			}
			weights = append(weights, report.Memory.Weights)
		}
		if weights[1] >= weights[0] {
			t.Errorf("%s takes %d bytes in nf4, and otherwise %d", name, weights[1], weights[0])
		}
	}
}

// The model cards give 30.5 and 20.9 billion parameters. A token uses 3.3 with the embedding, and 3.6 without.
// A step reads no more than a row of the embedding, which has 0.31 and 0.58 billion.
func TestSparseShapesHaveThePublishedSizes(t *testing.T) {
	for name, want := range map[string][2]float64{"qwen3-30b-a3b": {30.5 - 0.31, 3.3 - 0.31}, "gpt-oss-20b": {20.9 - 0.58, 3.6}} {
		c := shapes()[name]
		c.ExpertFormat = kernels.Plain
		for i, batch := range []int{1 << 20, 1} {
			if got := (traffic{Config: c, batch: batch}).bytes() / 2e9; math.Abs(got-want[i]) > 0.06 {
				t.Errorf("a batch of %d reads %.2f billion weights of %s, want %.2f", batch, got, name, want[i])
			}
		}
	}
}
