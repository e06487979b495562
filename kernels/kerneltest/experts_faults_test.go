package kerneltest

import (
	"math"
	"slices"
	"testing"

	"lockstep/kernels"
)

// sparseFaulty plants faults in packed matrices and in the expert ops.
type sparseFaulty struct {
	faulty
	capturing bool
}

func (f *sparseFaulty) UploadPacked(w kernels.Matrix, firstRow int, codes, scales []byte) {
	codes, scales = slices.Clone(codes), slices.Clone(scales)
	switch f.fault {
	case "the high half comes first":
		for i, pair := range codes {
			codes[i] = pair<<4 | pair>>4
		}
	case "a piece's last block has its neighbour's scale":
		size := w.Format.ScaleBytes()
		copy(scales[len(scales)-size:], scales[len(scales)-2*size:])
	case "scales are cut to bf16":
		for scale := range slices.Chunk(scales, 4) {
			clear(scale[:2])
		}
	}
	f.Backend.UploadPacked(w, firstRow, codes, scales)
}

func (f *sparseFaulty) Linear(dst, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	f.Backend.Linear(dst, u, x, l, p)
	if f.fault == "a packed matmul rounds differently" && l.Weight.Format != kernels.Plain {
		f.flipLastBit(dst)
	}
}

// changed runs op while each element of t, which is F32, is changed.
func (f *sparseFaulty) changed(t kernels.Tensor, change func(col int, x float32) float32, op func()) {
	values := make([]float32, t.Buffer().Size/4)
	must(f.Download(kernels.Bytes(values), t.Buffer()))
	for i, x := range values {
		values[i] = change(i%t.Stride, x)
	}
	f.patched(t.Buffer(), kernels.Bytes(values), op)
}

func (f *sparseFaulty) Route(choices, weights, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	op := func() { f.Backend.Route(choices, weights, logits, normalise, p) }
	switch f.fault {
	case "a tie goes to the higher index":
		f.changed(logits, func(col int, x float32) float32 { return x + float32(col)*0x1p-100 }, op)
	case "the router's logits are rounded":
		f.changed(logits, func(_ int, x float32) float32 { return kernels.FromBF16(kernels.ToBF16(x)) }, op)
	case "a NaN beats -Inf":
		f.changed(logits, func(_ int, x float32) float32 {
			if math.IsNaN(float64(x)) {
				return -math.MaxFloat32
			}
			return x
		}, op)
	case "weights are always normalised":
		f.Backend.Route(choices, weights, logits, true, p)
	default:
		op()
	}
}

func (f *sparseFaulty) RouteBackward(dlogits, dweights, choices, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	f.Backend.RouteBackward(dlogits, dweights, choices, logits, normalise || f.fault == "experts that lose get no gradient", p)
}

func (f *sparseFaulty) ExpertLinear(dst, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	if f.fault == "experts have no bias" {
		e.Bias = absent
	}
	if f.fault == "a graph leaves out the adapter" && f.capturing {
		e.Site = kernels.Site{}
	}
	op := func() { f.Backend.ExpertLinear(dst, u, x, e, p) }
	if f.fault == "one slot drops its last K element" {
		f.patched(lastElement(x), make([]byte, 4), op)
		return
	}
	op()
	if f.fault == "experts round differently" || f.fault == "a lone row's experts round differently" && x.Rows == 1 {
		f.flipLastBit(dst)
	}
}

func (f *sparseFaulty) ExpertLinearBackward(dx, grad, du, dy, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	if f.fault == "the experts' gradient is overwritten" {
		f.Zero(grad)
	}
	f.Backend.ExpertLinearBackward(dx, grad, du, dy, u, x, e, p)
	if f.calls++; f.fault == "the experts' gradient varies between calls" && f.calls%2 == 0 {
		f.flipLastBit(dx)
	}
}

func (f *sparseFaulty) Combine(dst, slots, weights kernels.Tensor) {
	f.Backend.Combine(dst, slots, weights)
	if f.fault == "slots are added in another order" {
		f.flipLastBit(dst)
	}
}

func (f *sparseFaulty) CombineBackward(dslots, dweights, ddst, slots, weights kernels.Tensor) {
	f.Backend.CombineBackward(dslots, dweights, ddst, slots, weights)
	if f.fault == "slots are read after they are overwritten" {
		f.Backend.CombineBackward(dslots, dweights, ddst, slots, weights)
	}
}

func (f *sparseFaulty) Capture(step func()) (kernels.Graph, error) {
	f.capturing = true
	defer func() { f.capturing = false }()
	return f.Backend.Capture(step)
}

func TestPlantedFaultsInPackedMatricesAndExpertsAreFound(t *testing.T) {
	plant := func(b kernels.Backend, fault string) kernels.Backend {
		return &sparseFaulty{faulty: faulty{Backend: b, fault: fault}}
	}
	requireFound(t, plant, []plantedFault{
		{"the high half comes first", "UploadPacked/mxfp4", "the transposed weights"},
		{"scales are cut to bf16", "UploadPacked/nf4", "the transposed weights"},
		{"a piece's last block has its neighbour's scale", "Linear/packed/nf4/41x", "dst["},
		{"a piece's last block has its neighbour's scale", "LinearBackward/packed/mxfp4/41x", "dx["},
		{"a packed matmul rounds differently", "Linear/bits/packed/mxfp4/decoded", "against the plain matrix"},
		{"a tie goes to the higher index", "Route/ties", "choices"},
		{"the router's logits are rounded", "Route/ties/12x8", "choices"},
		{"a NaN beats -Inf", "Route/not-finite", "choices"},
		{"weights are always normalised", "Route/37x", "with normalise false"},
		{"experts that lose get no gradient", "RouteBackward/37x", "with normalise false"},
		{"experts have no bias", "ExpertLinear/mxfp4/2-of-5x", "dst of expert"},
		{"one slot drops its last K element", "ExpertLinear/bf16/3-of-3x", "u of expert"},
		{"experts round differently", "ExpertLinear/bits/as-linear", "against Linear"},
		{"a lone row's experts round differently", "ExpertLinear/bits/any-batch", "1 rows from row 0"},
		{"a graph leaves out the adapter", "Capture/bits/experts", "the graph at step 0"},
		{"the experts' gradient is overwritten", "ExpertLinearBackward/bf16/2-of-7x", "expert 0, which is empty"},
		{"the experts' gradient is overwritten", "ExpertLinearBackward/bf16/3-of-3x", "grad[0,"},
		{"the experts' gradient varies between calls", "ExpertLinearBackward/bits/repeats", "second run"},
		{"slots are added in another order", "Combine/37x", "dst: [36,71]"},
		{"slots are read after they are overwritten", "CombineBackward/37x", "in place"},
	})
}
