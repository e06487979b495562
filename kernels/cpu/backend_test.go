package cpu

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"lockstep/kernels"
)

func TestOpenRefusesBadOptions(t *testing.T) {
	for want, o := range map[string]Options{
		`"sse"`:      {Instructions: "sse"},
		"-1 threads": {Threads: -1},
	} {
		if _, err := Open(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open(%+v) = %v, want an error that names %s", o, err, want)
		}
	}
}

func TestAllocBeyondTheAddressSpaceIsAnError(t *testing.T) {
	b := open(t, Options{})
	for _, size := range []int{1 << 60, math.MaxInt} {
		if _, err := b.Alloc(size); err == nil {
			t.Errorf("Alloc(%d) succeeded", size)
		}
	}
}

// Each op is a few short tasks, so threads keep arriving late, and the pauses let them fall asleep.
func TestEveryTaskRunsOnce(t *testing.T) {
	const rounds = 2000
	f := newFixture(t, Options{Threads: 7})
	sum, delta := f.tensor(kernels.F32, 5, 8192), f.integers(5, 8192)
	dst, weight := f.integers(5, 8192), f.integers(1, 8192)
	for round := range rounds {
		f.AddNorm(dst, sum, sum, delta, weight, 1)
		if round%50 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	if !slices.EqualFunc(values(sum), values(delta), func(sum, delta float32) bool { return sum == rounds*delta }) {
		t.Error("a row was not added once in each round")
	}
}

func TestDenormalsAreFlushedInKernelsOnly(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	const tiny = 1e-20 // its square is a denormal
	f := newFixture(t, Options{Threads: 3})
	x, sums := f.tensor(kernels.F32, 1, 1<<20), f.integers(1, kernels.SquareSums)
	inputs := values(x)
	for i := range inputs {
		inputs[i] = tiny
	}
	f.SumSquares(sums, x)
	if largest := slices.Max(values(sums)); largest != 0 {
		t.Errorf("a kernel thread kept denormals: its sum is %v", largest)
	}
	if math.Float32bits(inputs[0]*inputs[1]) == 0 {
		t.Error("the caller's thread still flushes denormals")
	}
}

// The kernels check nothing, so each of these would read or write outside its operands.
func TestMistakesPanic(t *testing.T) {
	f := newFixture(t, Options{})
	site := kernels.Site{Widths: [...]int{8, 0, 0}}
	x, u, w := f.integers(70, 8), f.integers(70, 16), f.matrix(f.integers(8, 8))
	qkv, out := f.integers(70, smolHeads.QKVWidth()), f.integers(70, smolHeads.QueryWidth())
	one, index := f.integers(1, 1), f.tensor(kernels.I32, 1, 2)
	f.Upload(index.Buffer(), kernels.Bytes([]int32{70, 0}))
	planWith := func(edit func(*kernels.Forest)) kernels.Plan {
		forest := sequence(70, f.adapter(site, 8, 16))
		edit(forest)
		return f.plan(smolHeads, forest)
	}
	p, l := planWith(func(*kernels.Forest) {}), kernels.Linear{Weight: w, Site: site}

	expectPanics(t, map[string]func(){
		"Linear's dst":       func() { f.Linear(x.SliceRows(0, 69), u, x, l, p) },
		"Linear's u":         func() { f.Linear(x, u.SliceCols(0, 8), x, l, p) },
		"the plan is absent": func() { f.Linear(x, u, x, l, nil) },
		"Attention's pages": func() {
			f.Attention(out, kernels.Tensor{}, qkv, f.integers(1, smolHeads.PageWidth()), kernels.Focus{}, p)
		},
		"Rope's table":                  func() { f.RopeBackward(qkv, qkv, kernels.Rope{Table: f.integers(69, 64)}, p) },
		"a row that does not exist":     func() { f.Gather(x.SliceRows(0, 1), x, index.SliceCols(0, 1)) },
		"outside the vocabulary":        func() { f.Logprobs(one, one, x.SliceRows(0, 1), index) },
		"rows outside the matrix":       func() { f.UploadMatrix(w, 8, make([]byte, 16)) },
		"more rows than":                func() { p.Load(sequence(71)) },
		"lacks a page":                  func() { planWith(func(f *kernels.Forest) { f.Segments[0].Pos = 60 }) },
		"depth-first":                   func() { planWith(func(f *kernels.Forest) { f.Segments[0].Parent = 0 }) },
		"a token outside the table":     func() { f.Embed(x, w, planWith(func(f *kernels.Forest) { f.Segments[0].Tokens[3] = 8 })) },
		"outside its adapter's weights": func() { f.Linear(x, u, x, l, planWith(func(f *kernels.Forest) { f.Adapters[0].Rank = 32 })) },
	})
}

// expectPanics runs mistakes, whose keys are parts of their messages.
func expectPanics(t *testing.T, mistakes map[string]func()) {
	t.Helper()
	for want, mistake := range mistakes {
		t.Run(want, func(t *testing.T) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "cpu: ") || !strings.Contains(got, want) {
					t.Errorf("the panic is %q", got)
				}
			}()
			mistake()
		})
	}
}
