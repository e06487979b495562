package bench

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"lockstep/kernels"
)

// Report is the result of any benchmark. It prints as a table and marshals as JSON.
type Report interface {
	fmt.Stringer
	header() *Header
	workload() string // the settings that its times depend on, besides those in a figure's name
	figures() []figure
}

// Header is what every report has.
type Header struct {
	Benchmark  string      `json:"benchmark"`      // "kernels", "step", "decode" or "learn"
	Kind       string      `json:"kind,omitempty"` // of a step: "grpo" or "sft"
	Device     Device      `json:"device"`
	Comparison *Comparison `json:"comparison,omitempty"`
}

func newHeader(benchmark string, device kernels.Backend) Header {
	return Header{Benchmark: benchmark, Device: describe(device)}
}

func (h *Header) header() *Header { return h }

// Device says where a report was measured.
type Device struct {
	Kind   string `json:"kind"`
	Name   string `json:"name"`
	Detail string `json:"detail"`
	DType  string `json:"dtype"`
}

func describe(device kernels.Backend) Device {
	info := device.Info()
	return Device{Kind: info.Kind, Name: info.Name, Detail: info.Detail, DType: info.DType.String()}
}

func (d Device) String() string { return fmt.Sprintf("%s (%s, %s)", d.Name, d.Detail, d.DType) }

// byDevice picks a default, since a GPU needs much more work to be busy.
func byDevice[T any](device kernels.Backend, cpu, gpu T) T {
	if device.Info().Kind == "cpu" {
		return cpu
	}
	return gpu
}

// median returns the lower of two middle values.
func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[(len(values)-1)/2] }

// table aligns lines whose cells are separated by tabs.
func table(lines []string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	// Writing to a strings.Builder cannot fail.
	_, _ = fmt.Fprint(w, strings.Join(lines, "\t\n"), "\t\n")
	_ = w.Flush()
	return strings.TrimSuffix(text.String(), "\n")
}
