package bench

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"lockstep/kernels"
)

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

// table aligns lines whose cells are separated by tabs.
func table(lines []string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	// Writing to a strings.Builder cannot fail.
	_, _ = fmt.Fprint(w, strings.Join(lines, "\t\n"), "\t\n")
	_ = w.Flush()
	return strings.TrimSuffix(text.String(), "\n")
}
