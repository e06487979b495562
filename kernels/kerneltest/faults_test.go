package kerneltest

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"lockstep/kernels"
	"lockstep/kernels/cpu"
)

// faulty is a correct back end with one planted fault.
type faulty struct {
	kernels.Backend
	fault string
	calls int
}

// patched runs op while some bytes of an input are replaced.
func (f *faulty) patched(b kernels.Buffer, data []byte, op func()) {
	original := make([]byte, b.Size)
	must(f.Download(original, b))
	f.Upload(b, data)
	op()
	f.Upload(b, original)
}

func lastElement(t kernels.Tensor) kernels.Buffer {
	return t.SliceRows(t.Rows-1, 1).SliceCols(t.Cols-1, 1).Buffer()
}

// flipLastBit changes the last element of t by as little as it can change.
func (f *faulty) flipLastBit(t kernels.Tensor) {
	low := make([]byte, 1)
	must(f.Download(low, lastElement(t)))
	f.Upload(lastElement(t), []byte{low[0] ^ 1})
}

func (f *faulty) Linear(dst, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	op := func() { f.Backend.Linear(dst, u, x, l, unwrap(p)) }
	if f.fault == "one row drops its last K element" {
		f.patched(lastElement(x), make([]byte, 4), op)
		return
	}
	op()
	if f.fault == "a lone row rounds differently" && x.Rows == 1 {
		f.flipLastBit(dst)
	}
}

func (f *faulty) LinearBackward(dx, grad, du, dy, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	if f.fault == "the gradient is overwritten" {
		f.Zero(grad)
	}
	f.Backend.LinearBackward(dx, grad, du, dy, u, x, l, unwrap(p))
	if f.calls++; f.fault == "the gradient varies between calls" && f.calls%2 == 0 {
		f.flipLastBit(dx)
	}
}

func (f *faulty) RopeStore(dst, pages, qkv kernels.Tensor, r kernels.Rope, p kernels.Plan) {
	f.Backend.RopeStore(dst, pages, qkv, r, unwrap(p))
}

func (f *faulty) Attention(dst, lse, qkv, pages kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	f.Backend.Attention(dst, lse, qkv, pages, focus, unwrap(p))
	if f.fault == "decode rounds differently" && dst.Rows == 1 {
		f.flipLastBit(dst)
	}
}

func (f *faulty) SwiGLU(dst, gateUp kernels.Tensor, gate kernels.Gate) {
	f.Backend.SwiGLU(dst, gateUp, gate)
	switch f.fault {
	case "a store past the end":
		f.Upload(kernels.Buffer{Addr: lastElement(dst).Addr + 4, Size: 4}, make([]byte, 4))
	case "a store to an input":
		f.flipLastBit(gateUp)
	case "an element is left unwritten":
		f.Upload(lastElement(dst), bytes.Repeat([]byte{poison}, 4))
	case "a panic":
		panic("cpu: wrong shape")
	}
}

func (f *faulty) Sample(tokens, logp, logits, draws kernels.Tensor) {
	op := func() { f.Backend.Sample(tokens, logp, logits, draws) }
	if f.fault == "top-p is ignored" {
		changed := make([]kernels.Draw, draws.Rows)
		must(f.Download(kernels.Bytes(changed), draws.Buffer()))
		for i := range changed {
			changed[i].TopP = 1
		}
		f.patched(draws.Buffer(), kernels.Bytes(changed), op)
		return
	}
	op()
	if f.fault == "the sampler has its own logprob" {
		f.flipLastBit(logp)
	}
}

func (f *faulty) Capture(step func()) (kernels.Graph, error) {
	if f.fault == "capturing runs the ops" {
		step()
	}
	return f.Backend.Capture(step)
}

func (f *faulty) NewPlan(l kernels.Limits) (kernels.Plan, error) {
	plan, err := f.Backend.NewPlan(l)
	if f.fault == "a page copy is skipped" {
		return forgetfulPlan{plan}, err
	}
	return plan, err
}

type forgetfulPlan struct{ kernels.Plan }

func (p forgetfulPlan) Load(f *kernels.Forest) kernels.Shape {
	return p.Plan.Load(&kernels.Forest{Segments: f.Segments, Copies: f.Copies[1:]})
}

func unwrap(p kernels.Plan) kernels.Plan {
	if wrapped, ok := p.(forgetfulPlan); ok {
		return wrapped.Plan
	}
	return p
}

// plantedFault names a check that must report a fault, and some words of its finding.
type plantedFault struct{ fault, check, finding string }

func requireFound(t *testing.T, plant func(b kernels.Backend, fault string) kernels.Backend, faults []plantedFault) {
	device, err := cpu.Open(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { must(device.Close()) }()
	checks := Checks(Quick)
	for _, c := range faults {
		t.Run(c.fault, func(t *testing.T) {
			check := checks[slices.IndexFunc(checks, func(check Check) bool { return strings.HasPrefix(check.Name, c.check) })]
			if err := check.Run(plant(device, "")); err != nil {
				t.Fatalf("%s fails without the fault: %v", check.Name, err)
			}
			err := check.Run(plant(device, c.fault))
			if err == nil || !strings.Contains(err.Error(), c.finding) {
				t.Errorf("%s reported %v, want a finding with %q", check.Name, err, c.finding)
			}
		})
	}
}

func TestPlantedFaultsAreFound(t *testing.T) {
	plant := func(b kernels.Backend, fault string) kernels.Backend { return &faulty{Backend: b, fault: fault} }
	requireFound(t, plant, []plantedFault{
		{"one row drops its last K element", "Linear/5x1096", "u of part 0"},
		{"one row drops its last K element", "Linear/head/39x", "logits[38,"},
		{"a lone row rounds differently", "Linear/bits/any-batch", "1 rows from row 0"},
		{"the gradient is overwritten", "LinearBackward/70x", "grad[0,"},
		{"the gradient varies between calls", "LinearBackward/bits/repeats", "second run"},
		{"decode rounds differently", "Attention/bits/any-cut", "decode"},
		{"a page copy is skipped", "Attention/forest", "dst[37,0] = NaN"},
		{"a store past the end", "SwiGLU/7x", "stray write"},
		{"a store to an input", "SwiGLU/7x", "input with stride"},
		{"an element is left unwritten", "SwiGLU/7x", "dst[6,199] = NaN"},
		{"a panic", "SwiGLU/7x", "panic: cpu: wrong shape"},
		{"top-p is ignored", "Sample/rules", "drew token"},
		{"top-p is ignored", "Sample/24x251", "drew token"},
		{"the sampler has its own logprob", "Sample/rules", "against Logprobs"},
		{"capturing runs the ops", "Capture/order", "before the launch"},
	})
}
