package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"lockstep/kernels"
	"lockstep/model"
)

// KernelOptions selects what Kernels times. Zero values choose defaults that suit the device.
type KernelOptions struct {
	Models   []string      // from Shapes
	Rows     []int         // tokens in a batch
	Rank     int           // of the adapter
	Duration time.Duration // roughly, of each measurement
}

// KernelReport is the result of Kernels.
type KernelReport struct {
	Device  Device   `json:"device"`
	Rank    int      `json:"rank"`
	Timings []Timing `json:"timings"`
}

// Timing is one op at one shape.
type Timing struct {
	Model   string  `json:"model"`
	Op      string  `json:"op"`
	Shape   string  `json:"shape"`
	Rows    int     `json:"rows"`
	Seconds float64 `json:"seconds"`         // of one call
	GFLOPS  float64 `json:"gflop_per_s"`     // useful arithmetic only, without padding or recomputation
	GBPS    float64 `json:"gb_per_s"`        // each operand counted once
	Error   string  `json:"error,omitempty"` // a wrong result, which is not timed
}

const (
	defaultRank = 32
	// minTrainingRows is the smallest batch for which prefill and the backward ops are timed.
	minTrainingRows = 64
	// maxSequences is the largest batch for which decode attention is timed.
	maxSequences = 256
	// maxLogitRows is the most rows that reach the head at once.
	maxLogitRows = 1024
	maxRows      = 32768
	maxRank      = 1024
)

// Kernels checks and times the matmuls with their adapters, attention and logprobs. It goes on after a
// wrong result, and fails at the end. The report is nil if the options are invalid.
func Kernels(ctx context.Context, device kernels.Backend, o KernelOptions) (*KernelReport, error) {
	o = o.withDefaults(device)
	if err := o.check(); err != nil {
		return nil, err
	}
	report := &KernelReport{Device: describe(device), Rank: kernels.RoundUp(o.Rank, kernels.RankAlign)}
	s := newSession(ctx, device, o.Duration)
	defer s.freeFrom(0)
	for _, name := range o.Models {
		for _, benchmark := range benchmarksOf(shapes()[name], o.Rows, report.Rank) {
			for _, timing := range s.run(benchmark) {
				timing.Model = name
				report.Timings = append(report.Timings, timing)
			}
			if s.err != nil {
				return report, fmt.Errorf("%s: %w", name, s.err)
			}
		}
	}
	return report, report.wrongResults()
}

func (o KernelOptions) withDefaults(device kernels.Backend) KernelOptions {
	if len(o.Models) == 0 {
		o.Models = byDevice(device, []string{"smollm2-135m"}, []string{"smollm2-135m", "qwen3-0.6b", "qwen3-4b", "qwen3-8b"})
	}
	if len(o.Rows) == 0 {
		o.Rows = byDevice(device, []int{1, 16, 64, 512}, []int{1, 16, 64, 256, 4096})
	}
	o.Rows = slices.Compact(slices.Sorted(slices.Values(o.Rows)))
	o.Rank = cmp.Or(o.Rank, defaultRank)
	o.Duration = cmp.Or(o.Duration, 100*time.Millisecond)
	return o
}

func (o KernelOptions) check() error {
	for _, name := range o.Models {
		if !slices.Contains(Shapes(), name) {
			return fmt.Errorf("unknown model shape %q: choose from %s", name, strings.Join(Shapes(), ", "))
		}
	}
	switch {
	case slices.Min(o.Rows) < 1 || slices.Max(o.Rows) > maxRows:
		return fmt.Errorf("row counts must be from 1 to %d, not %v", maxRows, o.Rows)
	case o.Rank < 1 || o.Rank > maxRank:
		return fmt.Errorf("the rank must be from 1 to %d, not %d", maxRank, o.Rank)
	case o.Duration < 0:
		return errors.New("the duration cannot be negative")
	}
	return nil
}

// benchmarksOf returns pieces of work that each have the device's memory to themselves. rows is ascending.
func benchmarksOf(c model.Config, rows []int, rank int) []func(*session) {
	var benchmarks []func(*session)
	for i, name := range []string{"qkv", "out", "gate-up", "down"} {
		benchmarks = append(benchmarks, func(s *session) { benchLinear(s, name, c.Sites()[i], c.Heads, rows, rank) })
	}
	for _, count := range rows {
		if count <= maxSequences {
			benchmarks = append(benchmarks, func(s *session) { benchDecode(s, c.Heads, count) })
		}
	}
	var logitRows []int
	for _, count := range rows {
		if count >= minTrainingRows {
			benchmarks = append(benchmarks, func(s *session) { benchPrefill(s, c.Heads, count) })
		}
		logitRows = slices.Compact(append(logitRows, min(count, maxLogitRows)))
	}
	benchmarks = append(benchmarks, func(s *session) { benchHead(s, c, logitRows) })
	for _, count := range logitRows {
		benchmarks = append(benchmarks, func(s *session) { benchLogprobs(s, c.Vocab, count) })
	}
	return benchmarks
}

func (r *KernelReport) wrongResults() error {
	var wrong []error
	for _, t := range r.Timings {
		if t.Error != "" {
			wrong = append(wrong, fmt.Errorf("%s of %s (%s, %d rows) is wrong: %s", t.Op, t.Model, t.Shape, t.Rows, t.Error))
		}
	}
	return errors.Join(wrong...)
}

func (r *KernelReport) String() string {
	lines := []string{"model\top\tshape\trows\tµs\tGFLOP/s\tGB/s"}
	for _, t := range r.Timings {
		figures := "WRONG\t-\t-"
		if t.Error == "" {
			figures = fmt.Sprintf("%.1f\t%.1f\t%.1f", t.Seconds*1e6, t.GFLOPS, t.GBPS)
		}
		lines = append(lines, fmt.Sprintf("%s\t%s\t%s\t%d\t%s", t.Model, t.Op, t.Shape, t.Rows, figures))
	}
	return fmt.Sprintf("kernels on %v, with an adapter of rank %d\n%s", r.Device, r.Rank, table(lines))
}
