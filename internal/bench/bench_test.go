package bench

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"lockstep/kernels"
	"lockstep/kernels/cpu"
)

func openCPU(t *testing.T) kernels.Backend {
	t.Helper()
	// One thread suits tiny shapes, on a busy machine above all.
	device, err := cpu.Open(cpu.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := device.Close(); err != nil {
			t.Error(err)
		}
	})
	return device
}

func requireMentions(t *testing.T, report interface{ String() string }, key, text string) {
	t.Helper()
	data, err := json.Marshal(report)
	if err != nil || !strings.Contains(string(data), `"`+key+`"`) {
		t.Errorf("the JSON lacks %s: %s, %v", key, data, err)
	}
	if !strings.Contains(report.String(), text) {
		t.Errorf("the table lacks %q:\n%v", text, report)
	}
}

var tinyKernels = KernelOptions{Models: []string{"tiny"}, Rows: []int{70}, Duration: time.Nanosecond}

func TestKernelsReportsEveryOp(t *testing.T) {
	device := openCPU(t)
	report, err := Kernels(t.Context(), device, tinyKernels)
	if err != nil {
		t.Fatal(err)
	}
	var ops []string
	for _, timing := range report.Timings {
		ops = append(ops, timing.Op)
		if !(timing.Seconds > 0 && timing.GFLOPS > 0 && timing.GBPS > 0 && timing.Share > 0) {
			t.Errorf("not measured: %+v", timing)
		}
	}
	want := append(slices.Repeat([]string{"Linear", "LinearBackward"}, 4), "Attention", "Attention", "AttentionBackward", "Linear")
	want = append(want, Ops()[4:slices.Index(Ops(), "ExpertLinear")]...)
	if !slices.Equal(ops, want) {
		t.Errorf("timed %v, want %v", ops, want)
	}
	requireMentions(t, report, "gflop_per_s", device.Info().Name)
}

// lazy zeroes the last row that each timed op writes.
type lazy struct{ kernels.Backend }

func (l lazy) spoil(t kernels.Tensor) {
	last := t.SliceRows(t.Rows-1, 1).Buffer()
	l.Upload(last, make([]byte, last.Size))
}

func (l lazy) Linear(dst, u, x kernels.Tensor, operands kernels.Linear, p kernels.Plan) {
	l.Backend.Linear(dst, u, x, operands, p)
	l.spoil(dst)
}

func (l lazy) LinearBackward(dx, grad, du, dy, u, x kernels.Tensor, operands kernels.Linear, p kernels.Plan) {
	l.Backend.LinearBackward(dx, grad, du, dy, u, x, operands, p)
	l.spoil(dx)
}

func (l lazy) Attention(dst, lse, qkv, pages kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	l.Backend.Attention(dst, lse, qkv, pages, focus, p)
	l.spoil(dst)
}

func (l lazy) AttentionBackward(dqkv, ddst, dst, lse, qkv kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	l.Backend.AttentionBackward(dqkv, ddst, dst, lse, qkv, focus, p)
	l.spoil(dqkv)
}

func (l lazy) Logprobs(logp, lse, logits, picks kernels.Tensor) {
	l.Backend.Logprobs(logp, lse, logits, picks)
	l.spoil(logp)
}

func (l lazy) LogprobsBackward(dlogits, logits, lse, picks kernels.Tensor) {
	l.Backend.LogprobsBackward(dlogits, logits, lse, picks)
	l.spoil(dlogits)
}

func (l lazy) Sample(tokens, logp, logits, draws kernels.Tensor) {
	l.Backend.Sample(tokens, logp, logits, draws)
	// Zero may be the right token, so this takes the neighbour.
	last, token := tokens.SliceRows(tokens.Rows-1, 1).Buffer(), make([]byte, 1)
	if l.Download(token, last) == nil {
		l.Upload(last, []byte{token[0] ^ 1})
	}
}

func (l lazy) AddNorm(dst, sum, x, delta, weight kernels.Tensor, eps float32) {
	l.Backend.AddNorm(dst, sum, x, delta, weight, eps)
	l.spoil(dst)
}

func (l lazy) AddNormBackward(dsum, ddst, sum, weight kernels.Tensor, eps float32) {
	l.Backend.AddNormBackward(dsum, ddst, sum, weight, eps)
	l.spoil(dsum)
}

func (l lazy) RopeStore(dst, pages, qkv kernels.Tensor, r kernels.Rope, p kernels.Plan) {
	l.Backend.RopeStore(dst, pages, qkv, r, p)
	l.spoil(dst)
}

func (l lazy) SwiGLU(dst, gateUp kernels.Tensor, gate kernels.Gate) {
	l.Backend.SwiGLU(dst, gateUp, gate)
	l.spoil(dst)
}

func (l lazy) SwiGLUBackward(dgateUp, ddst, gateUp kernels.Tensor, gate kernels.Gate) {
	l.Backend.SwiGLUBackward(dgateUp, ddst, gateUp, gate)
	l.spoil(dgateUp)
}

func TestKernelsDoesNotTimeWrongResults(t *testing.T) {
	o := tinyKernels
	o.Models = []string{"tiny", "tiny-moe"}
	report, err := Kernels(t.Context(), lazy{openCPU(t)}, o)
	if err == nil || len(report.Timings) == 0 {
		t.Fatalf("got error %v and report %v", err, report)
	}
	for _, timing := range report.Timings {
		if timing.Error == "" || timing.Seconds != 0 {
			t.Errorf("a wrong result was timed: %+v", timing)
		}
	}
	requireMentions(t, report, "error", "WRONG")
}

func TestKernelsRefusesBadOptions(t *testing.T) {
	device := openCPU(t)
	for want, o := range map[string]KernelOptions{
		"qwen3-0.6b":  {Models: []string{"qwen"}},
		"row counts":  {Rows: []int{0}},
		"rank":        {Rank: -1},
		"SwiGLU":      {Ops: []string{"matmul"}},
		"nf4 or none": {Quantize: "int8"},
		"duration":    {Duration: -1},
	} {
		if _, err := Kernels(t.Context(), device, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want an error with %q", o, err, want)
		}
	}
}

// The backward ops must not depend on forward ones that were left out.
func TestKernelsFiltersOps(t *testing.T) {
	o := tinyKernels
	o.Ops = []string{"LinearBackward", "AttentionBackward", "LogprobsBackward", "AddNormBackward", "SwiGLUBackward"}
	report, err := Kernels(t.Context(), openCPU(t), o)
	if err != nil {
		t.Fatal(err)
	}
	var ops []string
	for _, timing := range report.Timings {
		ops = append(ops, timing.Op)
	}
	if !slices.Equal(slices.Compact(ops), o.Ops) {
		t.Errorf("timed %v", ops)
	}
}

func TestShareIsOfTheClosestPeak(t *testing.T) {
	peaks := Peaks{GFLOPS: 100, ReadGBPS: 20, CopyGBPS: 40}
	for _, c := range []struct {
		gflops, gbps float64
		copies       bool
		bound        string
		share        float64
	}{{75, 10, false, "arithmetic", 0.75}, {10, 10, false, "read", 0.5}, {10, 10, true, "copy", 0.25}} {
		if bound, share := peaks.share(c.gflops, c.gbps, c.copies); bound != c.bound || share != c.share {
			t.Errorf("%+v gave %s, %v", c, bound, share)
		}
	}
}

func TestKernelsStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := Kernels(ctx, openCPU(t), tinyKernels); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

var tinySteps = StepOptions{Model: "tiny", Steps: 2, Groups: 2, Samples: 4, PromptTokens: 70, NewTokens: 5}

func TestStepCountsItsWork(t *testing.T) {
	report, err := Step(t.Context(), openCPU(t), tinySteps)
	if err != nil || len(report.Steps) != 2 {
		t.Fatalf("got error %v and report %v", err, report)
	}
	for _, u := range report.Steps {
		// Each prompt is computed once, and a completion's last token is no input.
		if u.TokensSampled != 2*4*5 || u.RowsTrained <= 2*70 || u.RowsTrained > 2*(70+4*4) || !(u.GradNorm > 0) {
			t.Errorf("got %+v", u)
		}
	}
	requireMentions(t, report, "sample_seconds", "memory plan")
}

func TestStepReusesTheSamplersForward(t *testing.T) {
	o := tinySteps
	reusing, err := Step(t.Context(), openCPU(t), o)
	if err != nil {
		t.Fatal(err)
	}
	o.NoReuse = true
	fresh, err := Step(t.Context(), openCPU(t), o)
	if err != nil {
		t.Fatal(err)
	}
	for i, checked := range []int{4 * 5, 0} {
		if u := reusing.Steps[i]; u.RowsReused != u.RowsTrained || u.TokensChecked != checked || (u.CheckSeconds > 0) != (i == 0) {
			t.Errorf("with reuse: %+v", u)
		}
		if u := fresh.Steps[i]; u.RowsReused != 0 || u.TokensChecked != u.TokensSampled || u.GradNorm != reusing.Steps[i].GradNorm {
			t.Errorf("without reuse: %+v", u)
		}
	}
}

// forgetful scores wrongly once the trainer has its gradient, so that only the separate check can notice.
type forgetful struct {
	kernels.Backend
	trained bool
}

func (f *forgetful) AttentionBackward(dqkv, ddst, dst, lse, qkv kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	f.Backend.AttentionBackward(dqkv, ddst, dst, lse, qkv, focus, p)
	f.trained = true
}

func (f *forgetful) Embed(dst kernels.Tensor, table kernels.Matrix, p kernels.Plan) {
	f.Backend.Embed(dst, table, p)
	if f.trained {
		f.Zero(dst.SliceRows(0, 1))
	}
}

func TestStepOneScoresIndependently(t *testing.T) {
	for _, o := range []StepOptions{tinySteps, {Model: "tiny", Kind: "sft", Length: 8}} {
		o.Steps = 1
		if _, err := Step(t.Context(), &forgetful{Backend: openCPU(t)}, o); !errors.Is(err, errDisagreement) {
			t.Errorf("%+v gave %v", o, err)
		}
	}
}

func TestSFTStepCountsItsWork(t *testing.T) {
	report, err := Step(t.Context(), openCPU(t), StepOptions{Model: "tiny", Kind: "sft", Steps: 2, Sequences: 2, Length: 70})
	if err != nil {
		t.Fatal(err)
	}
	first, second := report.Steps[0], report.Steps[1]
	if first.TokensChecked != 69 || second.TokensChecked != 0 || second.RowsTrained != 2*69 || !(second.GradNorm > 0) {
		t.Errorf("got %+v", report.Steps)
	}
	if report.TokensPerSecond != 2*70/second.Seconds {
		t.Errorf("got %v tokens/s from a step of %v s", report.TokensPerSecond, second.Seconds)
	}
	if runtime.GOOS == "linux" && (report.PeakMemory.Source != "resident" || report.PeakMemory.Bytes < 1<<20) {
		t.Errorf("got %+v", report.PeakMemory)
	}
}

func TestStepRefusesBadOptions(t *testing.T) {
	device := openCPU(t)
	for want, o := range map[string]StepOptions{
		"grpo or sft":     {Kind: "dpo"},
		"samples nothing": {Kind: "sft", Groups: 2},
		"kind to sft":     {Length: 64},
		"nf4 or none":     {Quantize: "int8"},
		"at least 2":      {Kind: "sft", Length: 1},
		"at most":         {Groups: 1 << 20, Samples: 1 << 10},
		"needs at least":  {Model: "tiny", Memory: 1 << 20},
	} {
		if _, err := Step(t.Context(), device, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want an error with %q", o, err, want)
		}
	}
}

var tinyDecode = DecodeOptions{Model: "tiny", Batches: []int{1, 5}, PromptTokens: 70, NewTokens: 12, Rank: 16}

func TestDecodeTimesFullBatchesOnly(t *testing.T) {
	report, err := Decode(t.Context(), openCPU(t), tinyDecode)
	if err != nil {
		t.Fatal(err)
	}
	// The first token comes with the prefill. This also holds the engine to one download a step.
	if one, five := report.Batches[0], report.Batches[1]; one.Steps != 11 || five.Steps > 11 || five.TokensPerSecond != 5/five.Seconds {
		t.Errorf("got %+v", report.Batches)
	}
	// In each of 2 layers: q and o 128×128, k and v 128×64, gate, up and down 128×256. Then the head.
	const weights, adapter, cached = 2*128*(2*128+2*64+3*256) + 32*128, 2 * 16 * (2*256 + 2*192 + 3*384), 2 * 2 * 64 * (70 + 6)
	for _, b := range report.Batches {
		if got, want := b.GBPS*b.Seconds*1e9, float64(2*weights+4*adapter+4*cached*b.Batch); math.Abs(got-want) > 0.5 {
			t.Errorf("batch %d counts %v bytes, want %v", b.Batch, got, want)
		}
	}
	requireMentions(t, report, "copy_share", "of copy peak")
}

// drifting reports sampled logprobs that are off by one bit.
type drifting struct{ kernels.Backend }

func (d drifting) Sample(tokens, logp, logits, draws kernels.Tensor) {
	d.Backend.Sample(tokens, logp, logits, draws)
	low := make([]byte, 1)
	if d.Download(low, logp.Buffer()) == nil {
		d.Upload(logp.Buffer(), []byte{low[0] ^ 1})
	}
}

func TestOneDifferentBitFails(t *testing.T) {
	if _, err := Step(t.Context(), drifting{openCPU(t)}, tinySteps); !errors.Is(err, errDisagreement) {
		t.Errorf("Step gave %v", err)
	}
	if _, err := Decode(t.Context(), drifting{openCPU(t)}, tinyDecode); !errors.Is(err, errDisagreement) {
		t.Errorf("Decode gave %v", err)
	}
	if _, err := Learn(t.Context(), drifting{openCPU(t)}, LearnOptions{}); !errors.Is(err, errDisagreement) {
		t.Errorf("Learn gave %v", err)
	}
}

func TestTinyModelLearns(t *testing.T) {
	report, err := Learn(t.Context(), openCPU(t), LearnOptions{})
	if err != nil {
		t.Fatalf("%v\n%v", err, report)
	}
	for _, u := range report.Steps {
		if u.RowsReused != 0 || u.TokensChecked != u.TokensSampled {
			t.Errorf("not every token was checked: %+v", u)
		}
	}
	requireMentions(t, report, "reward_after", "every bit")
}

// ascending steps against the gradient.
type ascending struct{ kernels.Backend }

func (a ascending) AdamW(weights, moment1, moment2, grad kernels.Tensor, o kernels.AdamW) {
	o.GradScale = -o.GradScale
	a.Backend.AdamW(weights, moment1, moment2, grad, o)
}

func TestLearnFailsWithAWrongGradient(t *testing.T) {
	if _, err := Learn(t.Context(), ascending{openCPU(t)}, LearnOptions{}); !errors.Is(err, errNoLearning) {
		t.Errorf("got %v", err)
	}
}
