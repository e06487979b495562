package emulator_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
	"lockstep/kernels/cuda"
	"lockstep/kernels/kerneltest"
)

func open(t testing.TB) kernels.Backend {
	backend, err := cuda.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	// Close repeats a failure that has stuck, which the caller has seen already.
	t.Cleanup(func() { _ = backend.Close() })
	return backend
}

// firstCheck returns the first check of an op that reaches the kernel, and passes on the shipped PTX.
func firstCheck(t *testing.T, op, kernel string) kerneltest.Check {
	for _, check := range kerneltest.Checks(kerneltest.Quick) {
		if !strings.HasPrefix(check.Name, op+"/") {
			continue
		}
		var launched []string
		t.Run("clean/"+check.Name, func(t *testing.T) {
			e := emulator.Use(t)
			if err := check.Run(open(t)); err != nil {
				t.Fatal(err)
			}
			launched = e.Launched(t)
		})
		if slices.Contains(launched, kernel) {
			return check
		}
	}
	t.Fatalf("no check of %s launches %s", op, kernel)
	return kerneltest.Check{}
}

// mutation rewrites every match of a pattern in a kernel's PTX.
type mutation struct{ name, pattern, replacement, report string }

func TestFaultsPlantedInShippedKernelsFailTheSuite(t *testing.T) {
	noBarriers := mutation{"no barriers", `bar\.sync\s+0;`, "", "race in shared memory|uninitialised read in shared"}
	noWaits := mutation{"no waits", `cp\.async\.wait_group \d+;`, "", "before the wait"}
	swapped := mutation{"swapped operands", `(mma\.sync\S+ \{[^}]*\}, \{%r\d+), (%r\d+), (%r\d+)`, "$1, $3, $2", "want"}
	for _, target := range []struct {
		op, kernel string
		mutations  []mutation
	}{
		{"Linear", "linear_thin", []mutation{noBarriers, noWaits, swapped}},
		{"Attention", "attention_prefill_64", []mutation{noWaits}},
		{"AddNorm", "add_norm", []mutation{noBarriers}},
	} {
		t.Run(target.kernel, func(t *testing.T) {
			check := firstCheck(t, target.op, target.kernel)
			for _, m := range target.mutations {
				t.Run(m.name, func(t *testing.T) {
					emulator.UseMutant(t, target.kernel, func(ptx string) string {
						return regexp.MustCompile(m.pattern).ReplaceAllString(ptx, m.replacement)
					})
					err := check.Run(open(t))
					if err == nil || !regexp.MustCompile(m.report).MatchString(err.Error()) {
						t.Fatalf("got %v, want %s", err, m.report)
					}
					t.Log(err)
				})
			}
		})
	}
}

func BenchmarkLinear(b *testing.B) {
	const size = 512
	emulator.Use(b)
	backend := open(b)
	zeros := make([]byte, size*size*kernels.BF16.Size())
	alloc := func(bytes int) kernels.Buffer {
		buffer, err := backend.Alloc(bytes)
		if err != nil {
			b.Fatal(err)
		}
		return buffer
	}
	x, dst := kernels.View(alloc(len(zeros)), kernels.BF16, size, size), kernels.View(alloc(len(zeros)), kernels.BF16, size, size)
	weight := kernels.Matrix{Buf: alloc(backend.MatrixBytes(kernels.Plain, size, size)), Rows: size, Cols: size}
	backend.Upload(x.Buffer(), zeros)
	backend.UploadMatrix(weight, 0, zeros)
	for b.Loop() {
		backend.Linear(dst, kernels.Tensor{}, x, kernels.Linear{Weight: weight}, nil)
		if err := backend.Sync(); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(2*size*size*size*float64(b.N)/b.Elapsed().Seconds()/1e9, "GFLOP/s")
}
