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
	Quantize string        // as model.Config.Quantized takes it
	Ops      []string      // from Ops
	Rows     []int         // tokens in a batch
	Rank     int           // of the adapter
	Duration time.Duration // roughly, of each measurement
}

// KernelReport is the result of Kernels.
type KernelReport struct {
	Header
	Peaks    Peaks    `json:"peaks"`
	Rank     int      `json:"rank"`
	Quantize string   `json:"quantize,omitempty"`
	Timings  []Timing `json:"timings"`
}

// Timing is one op at one shape.
type Timing struct {
	Model   string  `json:"model"`
	Op      string  `json:"op"`
	Shape   string  `json:"shape"`
	Format  string  `json:"format,omitempty"` // of packed weights
	Rows    int     `json:"rows"`
	Seconds float64 `json:"seconds"`         // of one call
	GFLOPS  float64 `json:"gflop_per_s"`     // useful arithmetic only, without padding or recomputation
	GBPS    float64 `json:"gb_per_s"`        // each operand counted once
	Bound   string  `json:"bound"`           // the peak that it comes closest to: "arithmetic", "read" or "copy"
	Share   float64 `json:"share"`           // of that peak, as a fraction
	Error   string  `json:"error,omitempty"` // a wrong result, which is not timed
}

const (
	defaultRank     = 32
	defaultDuration = 100 * time.Millisecond
	// minTrainingRows is the smallest batch for which prefill and the backward ops are timed.
	minTrainingRows = 64
	// maxSequences is the largest batch for which decode attention is timed.
	maxSequences = 256
	// maxSlowRows ends the default row counts of a model with experts or above maxQuickHidden on the CPU,
	// where one pass over 4,096 rows takes seconds.
	maxSlowRows, maxQuickHidden = 512, 2048
	maxRows                     = 32768
	maxRank                     = 1024
)

// Ops returns the names of the ops that Kernels times.
func Ops() []string {
	return []string{
		"Linear", "LinearBackward", "Attention", "AttentionBackward", "Logprobs", "LogprobsBackward", "Sample",
		"AddNorm", "AddNormBackward", "RopeStore", "SwiGLU", "SwiGLUBackward",
		"ExpertLinear", "ExpertLinearBackward", "Route", "RouteBackward", "Combine", "CombineBackward",
	}
}

// Kernels checks and times single ops. It goes on after a wrong result, and fails at the end.
// The report is nil if the options are invalid.
func Kernels(ctx context.Context, device kernels.Backend, o KernelOptions) (*KernelReport, error) {
	o = o.withDefaults()
	if err := o.check(); err != nil {
		return nil, err
	}
	report := &KernelReport{Header: newHeader("kernels", device), Rank: kernels.RoundUp(o.Rank, kernels.RankAlign), Quantize: o.Quantize}
	s := newSession(ctx, device, o.Duration)
	defer s.freeFrom(0)
	s.ops, s.peaks = o.Ops, s.measurePeaks()
	report.Peaks = s.peaks
	for _, name := range o.Models {
		c, _ := shapes()[name].Quantized(o.Quantize) // checked with the options
		// The engine gives the head this many rows at most.
		maxLogitRows := byDevice(device, 256, 1024)
		for _, benchmark := range benchmarksOf(c, o.rowsFor(device, c), maxLogitRows, report.Rank) {
			for _, timing := range s.run(benchmark) {
				timing.Model = name
				report.Timings = append(report.Timings, timing)
			}
			if s.err != nil {
				return report, fmt.Errorf("%s: %w", name, s.err)
			}
		}
	}
	if len(report.Timings) == 0 {
		return nil, fmt.Errorf("nothing to time: backward ops need %d rows or more, and the experts' ops a shape that has experts", minTrainingRows)
	}
	return report, report.wrongResults()
}

func (o KernelOptions) withDefaults() KernelOptions {
	if len(o.Models) == 0 {
		o.Models = []string{"qwen3-0.6b", "qwen3-4b", "qwen3-8b"}
	}
	if len(o.Ops) == 0 {
		o.Ops = Ops()
	}
	o.Rank = cmp.Or(o.Rank, defaultRank)
	o.Duration = cmp.Or(o.Duration, defaultDuration)
	return o
}

// rowsFor returns ascending row counts.
func (o KernelOptions) rowsFor(device kernels.Backend, c model.Config) []int {
	switch {
	case len(o.Rows) > 0:
		return slices.Compact(slices.Sorted(slices.Values(o.Rows)))
	case (c.Hidden > maxQuickHidden || c.Mixture.Experts > 0) && device.Info().Kind == "cpu":
		return []int{1, 8, 32, maxSlowRows}
	}
	return []int{1, 8, 32, 256, 4096}
}

func (o KernelOptions) check() error {
	for _, name := range o.Models {
		if !slices.Contains(Shapes(), name) {
			return fmt.Errorf("unknown model shape %q: choose from %s", name, strings.Join(Shapes(), ", "))
		}
		if _, err := shapes()[name].Quantized(o.Quantize); err != nil {
			return err
		}
	}
	for _, op := range o.Ops {
		if !slices.Contains(Ops(), op) {
			return fmt.Errorf("unknown op %q: choose from %s", op, strings.Join(Ops(), ", "))
		}
	}
	switch {
	case slices.ContainsFunc(o.Rows, func(rows int) bool { return rows < 1 || rows > maxRows }):
		return fmt.Errorf("row counts must be from 1 to %d, not %v", maxRows, o.Rows)
	case o.Rank < 1 || o.Rank > maxRank:
		return fmt.Errorf("the rank must be from 1 to %d, not %d", maxRank, o.Rank)
	case o.Duration < 0:
		return errors.New("the duration cannot be negative")
	}
	return nil
}

// benchmarksOf returns pieces of work that each have the device's memory to themselves. rows is ascending.
func benchmarksOf(c model.Config, rows []int, maxLogitRows, rank int) []func(*session) {
	var benchmarks []func(*session)
	for i, name := range []string{"qkv", "out", "gate-up", "down"} {
		site, matmul := c.Sites()[i], benchLinear
		if site[0].Experts > 0 {
			matmul = benchExperts
		}
		benchmarks = append(benchmarks, func(s *session) { matmul(s, c, name, site, rows, rank) })
	}
	benchmarks = append(benchmarks, attentionBenchmarks(c, rows)...)
	var logitRows []int
	for _, count := range rows {
		logitRows = slices.Compact(append(logitRows, min(count, maxLogitRows)))
	}
	benchmarks = append(benchmarks, func(s *session) { benchHead(s, c, logitRows) })
	for _, count := range logitRows {
		benchmarks = append(benchmarks,
			func(s *session) { benchLogprobs(s, c.Vocab, count) },
			func(s *session) { benchSample(s, c.Vocab, count) })
	}
	for _, count := range rows {
		benchmarks = append(benchmarks,
			func(s *session) { benchNorm(s, c, count) },
			func(s *session) { benchRope(s, c, count) },
			func(s *session) { benchSwiGLU(s, c, count) })
		if c.Sparse(0) {
			benchmarks = append(benchmarks,
				func(s *session) { benchRoute(s, c, count) },
				func(s *session) { benchCombine(s, c.Mixture.Active, c.Hidden, count) })
		}
	}
	return benchmarks
}

// attentionBenchmarks covers full attention, and each window that c has.
func attentionBenchmarks(c model.Config, rows []int) []func(*session) {
	var benchmarks []func(*session)
	for _, window := range slices.Compact(slices.Sorted(slices.Values(append([]int{0}, c.Windows...)))) {
		for _, count := range rows {
			if count <= maxSequences {
				benchmarks = append(benchmarks, func(s *session) { benchDecode(s, c, window, count) })
			}
		}
		for _, count := range rows {
			if count >= minTrainingRows {
				benchmarks = append(benchmarks, func(s *session) { benchPrefill(s, c, window, count) })
			}
		}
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
	lines := []string{"model\top\tshape\trows\tµs\tGFLOP/s\tGB/s\tshare\tof peak"}
	for _, t := range r.Timings {
		figures := "WRONG\t-\t-\t-\t-"
		if t.Error == "" {
			figures = fmt.Sprintf("%.1f\t%.1f\t%.1f\t%.0f%%\t%s", t.Seconds*1e6, t.GFLOPS, t.GBPS, 100*t.Share, t.Bound)
		}
		lines = append(lines, fmt.Sprintf("%s\t%s\t%s\t%d\t%s", t.Model, t.Op, strings.TrimSpace(t.Format+" "+t.Shape), t.Rows, figures))
	}
	return fmt.Sprintf("kernels on %v, with %s\n%v\n%s%v", r.Device, r.workload(), r.Peaks, table(lines), r.Comparison)
}

func (r *KernelReport) workload() string {
	return fmt.Sprintf("an adapter of rank %d on %s", r.Rank, quantized("the model", r.Quantize))
}

func (r *KernelReport) figures() (figures []figure) {
	for _, t := range r.Timings {
		figures = append(figures, figure{fmt.Sprintf("%s %s %s, %d rows", t.Model, t.Op, t.Shape, t.Rows), t.Seconds})
	}
	return figures
}
