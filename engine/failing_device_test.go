package engine

import (
	"errors"
	"sync/atomic"

	"lockstep/kernels"
)

var errDevice = errors.New("the device has failed")

// failingDevice fails one call as kernels.Backend describes: the failure sticks, later calls do nothing, and
// those that return an error report it.
type failingDevice struct {
	kernels.Backend
	callsLeft atomic.Int64 // that succeed
	buffers   int          // not yet freed
}

func (d *failingDevice) failed() bool { return d.callsLeft.Load() < 0 }

func (d *failingDevice) works() bool { return d.callsLeft.Add(-1) >= 0 }

func (d *failingDevice) op(run func()) {
	if d.works() {
		run()
	}
}

func (d *failingDevice) Sync() error {
	if !d.works() {
		return errDevice
	}
	return d.Backend.Sync()
}

func (d *failingDevice) Download(dst []byte, src kernels.Buffer) error {
	if !d.works() {
		return errDevice
	}
	return d.Backend.Download(dst, src)
}

func (d *failingDevice) Alloc(size int) (kernels.Buffer, error) {
	if !d.works() {
		return kernels.Buffer{}, errDevice
	}
	d.buffers++
	return d.Backend.Alloc(size)
}

func (d *failingDevice) Free(b kernels.Buffer) {
	d.buffers--
	d.Backend.Free(b)
}

func (d *failingDevice) NewPlan(l kernels.Limits) (kernels.Plan, error) {
	if !d.works() {
		return nil, errDevice
	}
	return d.Backend.NewPlan(l)
}

func (d *failingDevice) Capture(step func()) (kernels.Graph, error) {
	graph, err := d.Backend.Capture(step)
	if err != nil {
		return nil, err
	}
	if !d.works() {
		graph.Free()
		return nil, errDevice
	}
	return failingGraph{graph, d}, nil
}

type failingGraph struct {
	kernels.Graph
	device *failingDevice
}

func (g failingGraph) Launch() { g.device.op(g.Graph.Launch) }

func (d *failingDevice) Embed(dst kernels.Tensor, table kernels.Matrix, p kernels.Plan) {
	d.op(func() { d.Backend.Embed(dst, table, p) })
}

func (d *failingDevice) AddNorm(dst, sum, x, delta, weight kernels.Tensor, eps float32) {
	d.op(func() { d.Backend.AddNorm(dst, sum, x, delta, weight, eps) })
}

func (d *failingDevice) AddNormBackward(dsum, ddst, sum, weight kernels.Tensor, eps float32) {
	d.op(func() { d.Backend.AddNormBackward(dsum, ddst, sum, weight, eps) })
}

func (d *failingDevice) Linear(dst, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	d.op(func() { d.Backend.Linear(dst, u, x, l, p) })
}

func (d *failingDevice) LinearBackward(dx, grad, du, dy, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	d.op(func() { d.Backend.LinearBackward(dx, grad, du, dy, u, x, l, p) })
}

func (d *failingDevice) RopeStore(dst, pages, qkv kernels.Tensor, r kernels.Rope, p kernels.Plan) {
	d.op(func() { d.Backend.RopeStore(dst, pages, qkv, r, p) })
}

func (d *failingDevice) RopeBackward(dqkv, qkv kernels.Tensor, r kernels.Rope, p kernels.Plan) {
	d.op(func() { d.Backend.RopeBackward(dqkv, qkv, r, p) })
}

func (d *failingDevice) Attention(dst, lse, qkv, pages kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	d.op(func() { d.Backend.Attention(dst, lse, qkv, pages, focus, p) })
}

func (d *failingDevice) AttentionBackward(dqkv, ddst, dst, lse, qkv kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	d.op(func() { d.Backend.AttentionBackward(dqkv, ddst, dst, lse, qkv, focus, p) })
}

func (d *failingDevice) SwiGLU(dst, gateUp kernels.Tensor, gate kernels.Gate) {
	d.op(func() { d.Backend.SwiGLU(dst, gateUp, gate) })
}

func (d *failingDevice) SwiGLUBackward(dgateUp, ddst, gateUp kernels.Tensor, gate kernels.Gate) {
	d.op(func() { d.Backend.SwiGLUBackward(dgateUp, ddst, gateUp, gate) })
}

func (d *failingDevice) Gather(dst, src, rows kernels.Tensor) {
	d.op(func() { d.Backend.Gather(dst, src, rows) })
}

func (d *failingDevice) Scatter(dst, src, rows kernels.Tensor) {
	d.op(func() { d.Backend.Scatter(dst, src, rows) })
}

func (d *failingDevice) GatherBackward(dsrc, ddst, rows, weights kernels.Tensor) {
	d.op(func() { d.Backend.GatherBackward(dsrc, ddst, rows, weights) })
}

func (d *failingDevice) Logprobs(logp, lse, logits, picks kernels.Tensor) {
	d.op(func() { d.Backend.Logprobs(logp, lse, logits, picks) })
}

func (d *failingDevice) LogprobsBackward(dlogits, logits, lse, picks kernels.Tensor) {
	d.op(func() { d.Backend.LogprobsBackward(dlogits, logits, lse, picks) })
}

func (d *failingDevice) MultiLogprobs(logp, logits, picks, ends kernels.Tensor) {
	d.op(func() { d.Backend.MultiLogprobs(logp, logits, picks, ends) })
}

func (d *failingDevice) MultiLogprobsBackward(dlogits, logits, picks, ends, weights kernels.Tensor) {
	d.op(func() { d.Backend.MultiLogprobsBackward(dlogits, logits, picks, ends, weights) })
}

func (d *failingDevice) Sample(tokens, logp, logits, draws kernels.Tensor) {
	d.op(func() { d.Backend.Sample(tokens, logp, logits, draws) })
}

func (d *failingDevice) Zero(dst kernels.Tensor) {
	d.op(func() { d.Backend.Zero(dst) })
}

func (d *failingDevice) Convert(dst, src kernels.Tensor) {
	d.op(func() { d.Backend.Convert(dst, src) })
}

func (d *failingDevice) SumSquares(dst, x kernels.Tensor) {
	d.op(func() { d.Backend.SumSquares(dst, x) })
}

func (d *failingDevice) AdamW(weights, moment1, moment2, grad kernels.Tensor, o kernels.AdamW) {
	d.op(func() { d.Backend.AdamW(weights, moment1, moment2, grad, o) })
}

func (d *failingDevice) Upload(dst kernels.Buffer, src []byte) {
	d.op(func() { d.Backend.Upload(dst, src) })
}

func (d *failingDevice) UploadMatrix(w kernels.Matrix, firstRow int, src []byte) {
	d.op(func() { d.Backend.UploadMatrix(w, firstRow, src) })
}
