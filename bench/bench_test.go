package bench

import (
	"context"
	"encoding/json"
	"errors"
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
		if !(timing.Seconds > 0 && timing.GFLOPS > 0 && timing.GBPS > 0) {
			t.Errorf("not measured: %+v", timing)
		}
	}
	want := append(slices.Repeat([]string{"Linear", "LinearBackward"}, 4), "Attention", "Attention", "AttentionBackward", "Linear", "Logprobs")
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

func (l lazy) Attention(dst, lse, qkv, pages kernels.Tensor, p kernels.Plan) {
	l.Backend.Attention(dst, lse, qkv, pages, p)
	l.spoil(dst)
}

func (l lazy) AttentionBackward(dqkv, ddst, dst, lse, qkv kernels.Tensor, p kernels.Plan) {
	l.Backend.AttentionBackward(dqkv, ddst, dst, lse, qkv, p)
	l.spoil(dqkv)
}

func (l lazy) Logprobs(logp, lse, logits, picks kernels.Tensor) {
	l.Backend.Logprobs(logp, lse, logits, picks)
	l.spoil(logp)
}

func TestKernelsDoesNotTimeWrongResults(t *testing.T) {
	report, err := Kernels(t.Context(), lazy{openCPU(t)}, tinyKernels)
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
		"qwen3-0.6b": {Models: []string{"qwen"}},
		"row counts": {Rows: []int{0}},
		"rank":       {Rank: -1},
		"duration":   {Duration: -1},
	} {
		if _, err := Kernels(t.Context(), device, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want an error with %q", o, err, want)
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
	if _, err := Learn(t.Context(), drifting{openCPU(t)}, LearnOptions{}); !errors.Is(err, errDisagreement) {
		t.Errorf("Learn gave %v", err)
	}
}

func TestTinyModelLearns(t *testing.T) {
	report, err := Learn(t.Context(), openCPU(t), LearnOptions{})
	if err != nil {
		t.Fatalf("%v\n%v", err, report)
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
