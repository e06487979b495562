//go:build sanitize

package cpu

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"lockstep/kernels"
)

// Each mistake exposes less than its kernel touches, which looks to the sanitizer like a kernel that overruns.
// The tensors have whole vectors and a masked rest, on every instruction set.
var overruns = map[string]func(dst, gateUp kernels.Tensor) []kernels.Tensor{
	"write past a row": func(dst, gateUp kernels.Tensor) []kernels.Tensor {
		return []kernels.Tensor{dst.SliceCols(0, dst.Cols-1), gateUp}
	},
	"read past a row": func(dst, gateUp kernels.Tensor) []kernels.Tensor {
		return []kernels.Tensor{dst, gateUp.SliceCols(0, gateUp.Cols-1)}
	},
	"read before the first row": func(dst, gateUp kernels.Tensor) []kernels.Tensor {
		return []kernels.Tensor{dst, gateUp.SliceRows(1, 1)}
	},
}

// A finding ends the process, so each overrun happens in a child that runs only its subtest.
func TestTheSanitizerSeesOverruns(t *testing.T) {
	const inChild = "LOCKSTEP_TEST_OVERRUN"
	for _, set := range instructionSets {
		for name, exposed := range overruns {
			t.Run(set+" "+name, func(t *testing.T) {
				f := newFixture(t, Options{Instructions: set})
				if os.Getenv(inChild) != "" {
					dst, gateUp, b := f.integers(2, 22), f.integers(2, 44), f.Backend.(fenced)
					b.SwiGLU(dst, gateUp, kernels.Gate{}) // which must close its operands again
					b.expose(nil, exposed(dst, gateUp)...)
					b.backend.SwiGLU(dst, gateUp, kernels.Gate{})
					return
				}
				child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
				child.Env = append(os.Environ(), inChild+"=1", "ASAN_OPTIONS=symbolize=0")
				if output, err := child.CombinedOutput(); err == nil || !strings.Contains(string(output), "ERROR: AddressSanitizer") {
					t.Errorf("the overrun ended with %v:\n%s", err, output)
				}
			})
		}
	}
}
