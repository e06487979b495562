package bench

import (
	"fmt"
	"strings"

	"lockstep/internal/console"
	"lockstep/internal/jsonfile"
)

// figure is one time in a report. It is 0 if it was not measured.
type figure struct {
	name    string
	seconds float64
}

// Comparison sets a report's times beside those of a saved one.
type Comparison struct {
	File    string   `json:"file"`
	Notices []string `json:"notices,omitempty"` // why the two may not be comparable
	Rows    []Ratio  `json:"rows"`
}

// Ratio is a time that both reports have.
type Ratio struct {
	Name         string  `json:"name"`
	SavedSeconds float64 `json:"saved_seconds"`
	Seconds      float64 `json:"seconds"`
	Speedup      float64 `json:"speedup"` // above 1 if this run is the faster
}

// Saved is a report that was read from a file.
type Saved struct {
	path   string
	report Report
}

// ReadSaved reads the JSON of a report, and fails unless it has the given Header.Benchmark and Header.Kind.
func ReadSaved(path, benchmark, kind string) (*Saved, error) {
	var h Header
	if err := jsonfile.Read(path, &h); err != nil {
		return nil, err
	}
	empty := map[string]Report{"kernels": &KernelReport{}, "step": &StepReport{}, "decode": &DecodeReport{}, "learn": &LearnReport{}}
	report, want := empty[h.Benchmark], commandOf(benchmark, kind)
	if report == nil {
		return nil, fmt.Errorf("%s is not a benchmark's result: save one with `%s --save FILE`", path, want)
	}
	if h.Benchmark != benchmark || h.Kind != kind {
		return nil, fmt.Errorf("%s is a result of `%s`, and cannot be compared with one of `%s`",
			path, console.Line(commandOf(h.Benchmark, h.Kind), 80), want)
	}
	if err := jsonfile.Read(path, report); err != nil {
		return nil, err
	}
	return &Saved{path, report}, nil
}

func commandOf(benchmark, kind string) string {
	if kind != "" {
		benchmark += " --kind " + kind
	}
	return "lockstep bench " + benchmark
}

// Compare sets r's Comparison.
func (s *Saved) Compare(r Report) {
	c := &Comparison{File: s.path, Rows: []Ratio{}}
	if device := s.report.header().Device; device != r.header().Device {
		c.Notices = append(c.Notices, fmt.Sprint("the saved result is from another device: ", device))
	}
	if work := s.report.workload(); work != r.workload() {
		c.Notices = append(c.Notices, "the saved result is of other work: "+work)
	}
	saved := map[string]float64{}
	for _, f := range s.report.figures() {
		saved[f.name] = f.seconds
	}
	missing := 0
	for _, f := range r.figures() {
		switch before := saved[f.name]; {
		case f.seconds == 0:
		case before > 0:
			c.Rows = append(c.Rows, Ratio{f.name, before, f.seconds, before / f.seconds})
		default:
			missing++
		}
	}
	if missing > 0 {
		c.Notices = append(c.Notices, fmt.Sprintf("the saved result lacks %d of this run's %d rows", missing, missing+len(c.Rows)))
	}
	r.header().Comparison = c
}

// String returns the lines that follow a report, or nothing if c is nil.
func (c *Comparison) String() string {
	if c == nil {
		return ""
	}
	parts := []string{"\n\ncompared with " + c.File}
	for _, notice := range c.Notices {
		parts = append(parts, "notice: "+notice)
	}
	lines := []string{"\tsaved ms\tnow ms\tspeedup"}
	for _, r := range c.Rows {
		lines = append(lines, fmt.Sprintf("%s\t%.4f\t%.4f\t%.2fx", r.Name, r.SavedSeconds*1e3, r.Seconds*1e3, r.Speedup))
	}
	return console.Escape(strings.Join(append(parts, table(lines)), "\n"))
}
