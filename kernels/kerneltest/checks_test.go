package kerneltest

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

func TestQuickCoversEveryOp(t *testing.T) {
	checks := Checks(Quick)
	for _, ops := range []reflect.Type{
		reflect.TypeFor[kernels.LayerOps](), reflect.TypeFor[kernels.ExpertOps](),
		reflect.TypeFor[kernels.HeadOps](), reflect.TypeFor[kernels.OptimizerOps](),
	} {
		for op := range ops.Methods() {
			if !slices.ContainsFunc(checks, func(c Check) bool { return strings.HasPrefix(c.Name, op.Name+"/") }) {
				t.Errorf("no check of %s", op.Name)
			}
		}
	}
}

func TestNamesAreUnique(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range Checks(Full) {
		if seen[c.Name] {
			t.Errorf("two checks are named %s", c.Name)
		}
		seen[c.Name] = true
	}
}

// accepts reports whether the suite would pass got as a bf16 result.
func accepts(got *mat.Dense, want estimate) (ok bool) {
	defer func() { ok = recover() == nil }()
	hostRig().expectValues("result", rounded(kernels.BF16, got), kernels.BF16, want)
	return true
}

// The CPU back end computes in fp32, so planted faults say nothing of the wider bf16 tolerances.
func TestBF16ToleranceCatchesOneDroppedTerm(t *testing.T) {
	r := hostRig()
	const inputs = 12288
	x, w := r.random(kernels.BF16, 1, inputs, 1), r.random(kernels.BF16, 64, inputs, 0.01)
	x.Set(0, inputs-1, 1)
	want := baseLinear(x, w, nil)
	if !accepts(want.value, want) {
		t.Error("a correctly rounded matmul fails")
	}
	if accepts(baseLinear(colsOf(x, 0, inputs-1), colsOf(w, 0, inputs-1), nil).value, want) {
		t.Errorf("a matmul that drops one of %d terms passes", inputs)
	}

	h := heads(1, 1, 64)
	a := attention{h, r.random(kernels.BF16, 600, h.QKVWidth(), 1.5), lineageOf(roots(600)), roundoff(kernels.BF16), focus{}}
	want, _ = a.forward()
	if !accepts(want.value, want) {
		t.Error("correctly rounded attention fails")
	}
	a.lineage[kernels.SpanSize+1] = kernels.SpanSize - 1
	if got, _ := a.forward(); accepts(got.value, want) {
		t.Error("attention that skips the first key of its second span passes")
	}
}
