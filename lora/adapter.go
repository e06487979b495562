package lora

import (
	"math"

	"lockstep/kernels"
)

// Adapter is an adapter in training: fp32 weights, gradient and AdamW moments on a device.
type Adapter struct {
	store   *Store
	layout  *Layout
	buffer  kernels.Buffer
	current *Snapshot // of the present weights, once one was asked for
	steps   int
	adapterState
}

type adapterState struct {
	weights, grad, moment1, moment2 kernels.Tensor
	squareSums                      kernels.Tensor
}

func (l *Layout) adapterState(arena *kernels.Arena) adapterState {
	return adapterState{
		weights:    arena.Tensor(kernels.F32, 1, l.Size),
		grad:       arena.Tensor(kernels.F32, 1, l.Size),
		moment1:    arena.Tensor(kernels.F32, 1, l.Size),
		moment2:    arena.Tensor(kernels.F32, 1, l.Size),
		squareSums: arena.Tensor(kernels.F32, 1, kernels.SquareSums),
	}
}

// AdapterBytes returns the device memory that an Adapter takes, without its snapshots.
func (l *Layout) AdapterBytes() int {
	var arena kernels.Arena
	l.adapterState(&arena)
	return arena.Used()
}

// NewAdapter copies w to the store's device, with a zero gradient and a fresh optimizer.
func NewAdapter(st *Store, w *Weights) (*Adapter, error) {
	buffer, err := st.alloc(w.Layout.AdapterBytes())
	if err != nil {
		return nil, err
	}
	a := &Adapter{store: st, layout: w.Layout, buffer: buffer}
	a.adapterState = w.Layout.adapterState(kernels.NewArena(buffer))
	st.device.Upload(a.weights.Buffer(), kernels.Bytes(w.Values))
	st.device.Zero(a.grad)
	st.device.Zero(a.moment1)
	st.device.Zero(a.moment2)
	return a, nil
}

// RestoreAdapter copies s to the store's device, with a zero gradient.
func RestoreAdapter(st *Store, s *State) (*Adapter, error) {
	a, err := NewAdapter(st, s.Weights)
	if err != nil {
		return nil, err
	}
	st.device.Upload(a.moment1.Buffer(), kernels.Bytes(s.Moment1))
	st.device.Upload(a.moment2.Buffer(), kernels.Bytes(s.Moment2))
	a.steps = s.Steps
	return a, nil
}

// Snapshot returns the present weights, with a reference for the caller. Until the next Step, every
// call returns the same snapshot.
func (a *Adapter) Snapshot() (*Snapshot, error) {
	if a.current == nil {
		s, err := emptySnapshot(a.store, a.layout)
		if err != nil {
			return nil, err
		}
		a.store.device.Convert(s.view.Weights, a.weights)
		a.current = s
	}
	a.current.references.Add(1)
	return a.current, nil
}

// Grad returns the tensor that backward passes add into.
func (a *Adapter) Grad() kernels.Tensor { return a.grad }

// ZeroGrad drops the accumulated gradient.
func (a *Adapter) ZeroGrad() { a.store.device.Zero(a.grad) }

// GradNorm returns the Euclidean norm of the accumulated gradient.
func (a *Adapter) GradNorm() (float64, error) {
	a.store.device.SumSquares(a.squareSums, a.grad)
	sums := make([]float32, kernels.SquareSums)
	if err := a.store.device.Download(kernels.Bytes(sums), a.squareSums.Buffer()); err != nil {
		return 0, err
	}
	total := 0.0
	for _, sum := range sums {
		total += float64(sum)
	}
	return math.Sqrt(total), nil
}

// Step applies the gradient and clears it.
func (a *Adapter) Step(o kernels.AdamW) {
	a.store.device.AdamW(a.weights, a.moment1, a.moment2, a.grad, o)
	a.steps++
	a.dropSnapshot()
}

// Steps returns the number of optimizer steps taken.
func (a *Adapter) Steps() int { return a.steps }

// State copies the weights and the optimizer to the host.
func (a *Adapter) State() (*State, error) {
	var parts [3]*Weights
	for i, t := range []kernels.Tensor{a.weights, a.moment1, a.moment2} {
		var err error
		if parts[i], err = a.download(t); err != nil {
			return nil, err
		}
	}
	return &State{Weights: parts[0], Moment1: parts[1].Values, Moment2: parts[2].Values, Steps: a.steps}, nil
}

// Weights copies the weights to the host.
func (a *Adapter) Weights() (*Weights, error) { return a.download(a.weights) }

// Gradient copies the accumulated gradient to the host.
func (a *Adapter) Gradient() (*Weights, error) { return a.download(a.grad) }

func (a *Adapter) download(t kernels.Tensor) (*Weights, error) {
	values := make([]float32, a.layout.Size)
	if err := a.store.device.Download(kernels.Bytes(values), t.Buffer()); err != nil {
		return nil, err
	}
	return &Weights{Layout: a.layout, Values: values}, nil
}

// Free releases the adapter's memory. Snapshots that others hold stay valid.
func (a *Adapter) Free() {
	a.dropSnapshot()
	a.store.release(a.buffer)
}

func (a *Adapter) dropSnapshot() {
	a.current.Release()
	a.current = nil
}
