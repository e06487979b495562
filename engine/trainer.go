package engine

import (
	"context"
	"errors"
	"fmt"
	"math"

	"lockstep/kernels"
	"lockstep/lora"
)

// Loss gives one datum's loss from the logprobs of its targets, and sets dlogp, which arrives as
// zeros, to the derivative for each. Losses are summed, never averaged. It is called once per datum,
// in no particular order, on the engine's goroutine, so it must not call the engine.
type Loss func(datum int, dlogp, logp []float32) float64

// Result is what ForwardBackward computed.
type Result struct {
	Loss     float64     // the sum over the data
	Logprobs [][]float32 // of each datum's targets
	Rows     int         // tokens computed, after sharing prefixes
	// Reused is the rows whose forward pass was the sampler's. The results have the same bits either way,
	// but only logprobs that reuse nothing are an independent check on the sampler.
	Reused int
}

// AdamW holds the settings of one optimizer step, as PyTorch's AdamW defines them.
type AdamW struct {
	LearningRate, Beta1, Beta2, Eps, WeightDecay float64
	GradClip                                     float64 // the largest gradient norm; 0 does not clip
}

// Stats describes one optimizer step.
type Stats struct {
	GradNorm float64 // before clipping
}

// Trainer owns one adapter, with its gradient and optimizer state.
type Trainer struct {
	engine  *Engine
	adapter *lora.Adapter // nil once closed
}

// NewTrainer starts training from a copy of w, which comes from lora.New or lora.Read with e.Sites().
func (e *Engine) NewTrainer(ctx context.Context, w *lora.Weights) (*Trainer, error) {
	return e.newTrainer(ctx, w, func() (*lora.Adapter, error) { return lora.NewAdapter(e.adapters, w) })
}

// RestoreTrainer goes on from a copy of s, which comes from [Trainer.State] or lora.ReadState.
func (e *Engine) RestoreTrainer(ctx context.Context, s *lora.State) (*Trainer, error) {
	if size := len(s.Weights.Values); len(s.Moment1) != size || len(s.Moment2) != size || s.Steps < 0 {
		return nil, errors.New("the optimizer's state does not belong to the adapter")
	}
	return e.newTrainer(ctx, s.Weights, func() (*lora.Adapter, error) { return lora.RestoreAdapter(e.adapters, s) })
}

func (e *Engine) newTrainer(ctx context.Context, w *lora.Weights, upload func() (*lora.Adapter, error)) (*Trainer, error) {
	if e.memory.Trainers == 0 {
		return nil, errors.New("this engine cannot train: it was opened with Limits.Inference")
	}
	if err := e.checkWeights(w); err != nil {
		return nil, err
	}
	t := &Trainer{engine: e}
	err := e.do(ctx, func() (err error) {
		t.adapter, err = upload()
		return err
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

func (t *Trainer) do(ctx context.Context, work func() error) error {
	return t.engine.do(ctx, func() error {
		if t.adapter == nil {
			return errors.New("the trainer is closed")
		}
		return work()
	})
}

// Snapshot returns the adapter's current weights for sampling and scoring. They are the very values
// that ForwardBackward reads until the next OptimStep. Release the snapshot when done with it.
func (t *Trainer) Snapshot(ctx context.Context) (s *lora.Snapshot, err error) {
	err = t.do(ctx, func() (err error) {
		s, err = t.adapter.Snapshot()
		return err
	})
	return s, err
}

// Weights returns a copy of the adapter's fp32 weights, which can be written as a PEFT folder.
func (t *Trainer) Weights(ctx context.Context) (w *lora.Weights, err error) {
	err = t.do(ctx, func() (err error) {
		w, err = t.adapter.Weights()
		return err
	})
	return w, err
}

// State returns a copy of the weights and the optimizer. The accumulated gradient is not part of it.
func (t *Trainer) State(ctx context.Context) (s *lora.State, err error) {
	err = t.do(ctx, func() (err error) {
		s, err = t.adapter.State()
		return err
	})
	return s, err
}

// Gradient returns a copy of the gradient accumulated since the last OptimStep, laid out like Weights.
func (t *Trainer) Gradient(ctx context.Context) (w *lora.Weights, err error) {
	err = t.do(ctx, func() (err error) {
		w, err = t.adapter.Gradient()
		return err
	})
	return w, err
}

// SetGradient replaces the accumulated gradient. With [Trainer.State] and [Trainer.Gradient], it lets a trainer
// leave the device before its OptimStep and come back with the same bits.
func (t *Trainer) SetGradient(ctx context.Context, gradient *lora.Weights) error {
	return t.do(ctx, func() error {
		grad := t.adapter.Grad()
		if len(gradient.Values) != grad.Cols {
			return fmt.Errorf("the gradient has %d values, but the adapter has %d", len(gradient.Values), grad.Cols)
		}
		t.engine.device.Upload(grad.Buffer(), kernels.Bytes(gradient.Values))
		return t.engine.device.Sync()
	})
}

// ReduceGradient lets sum change the accumulated gradient in place, as an all-reduce does. It gets the address and
// the number of the float32 values on the idle device, and runs on the engine's goroutine, so it must not call the engine.
func (t *Trainer) ReduceGradient(ctx context.Context, sum func(addr uintptr, count int) error) error {
	return t.do(ctx, func() error {
		if err := t.engine.device.Sync(); err != nil {
			return err
		}
		grad := t.adapter.Grad()
		return sum(grad.Addr, grad.Cols)
	})
}

// ForwardBackward scores data and adds the gradient of the summed loss to the trainer's gradient.
// With a nil loss it only scores, and reuses nothing.
//
// A call that fails adds nothing. If it had begun to compute, it drops
// the gradient of earlier calls too, because the two cannot be told apart.
func (t *Trainer) ForwardBackward(ctx context.Context, data []Datum, loss Loss) (Result, error) {
	if err := t.engine.checkData(data); err != nil {
		return Result{}, err
	}
	var result Result
	err := t.do(ctx, func() error {
		snapshot, err := t.adapter.Snapshot()
		if err != nil {
			return err
		}
		defer snapshot.Release()
		result, err = t.engine.runPass(ctx, pass{snapshot: snapshot, data: data, loss: loss, grad: t.adapter.Grad()})
		if err != nil && loss != nil {
			t.adapter.ZeroGrad()
		}
		return err
	})
	return result, err
}

// OptimStep applies the accumulated gradient and clears it. A gradient that is not finite is an
// error, and leaves the weights and the optimizer as they were.
func (t *Trainer) OptimStep(ctx context.Context, o AdamW) (Stats, error) {
	if err := o.check(); err != nil {
		return Stats{}, err
	}
	var stats Stats
	err := t.do(ctx, func() (err error) {
		if stats.GradNorm, err = t.adapter.GradNorm(); err != nil {
			return err
		}
		if math.IsNaN(stats.GradNorm) || math.IsInf(stats.GradNorm, 0) {
			t.adapter.ZeroGrad()
			return fmt.Errorf("the gradient's norm is %v, so no step was taken: check the loss, or lower the learning rate", stats.GradNorm)
		}
		t.adapter.Step(o.constants(t.adapter.Steps()+1, stats.GradNorm))
		return t.engine.device.Sync()
	})
	return stats, err
}

// Close frees the adapter. Its snapshots stay valid until they are released.
func (t *Trainer) Close() {
	// The only failures are a closed trainer and a closed engine, and both have freed the memory.
	_ = t.do(context.Background(), func() error {
		t.adapter.Free()
		t.adapter = nil
		return nil
	})
}

func (o AdamW) check() error {
	within := func(x, low, high float64) bool { return x >= low && x < high }
	switch {
	case !within(o.Beta1, 0, 1) || !within(o.Beta2, 0, 1):
		return fmt.Errorf("AdamW's betas are %v and %v: both must be at least 0 and below 1", o.Beta1, o.Beta2)
	case !within(o.Eps, 1e-30, math.MaxFloat32):
		return fmt.Errorf("AdamW's eps is %v: it must be at least 1e-30, and 1e-8 is usual", o.Eps)
	case !within(o.LearningRate, 0, math.MaxFloat32) || !within(o.WeightDecay, 0, math.MaxFloat32) || !(o.GradClip >= 0):
		return errors.New("the learning rate, weight decay and gradient clip must be finite and not negative")
	}
	return nil
}

func (o AdamW) constants(step int, gradNorm float64) kernels.AdamW {
	scale := 1.0
	if o.GradClip > 0 {
		scale = min(1, o.GradClip/(gradNorm+1e-6)) // as torch.nn.utils.clip_grad_norm_
	}
	return kernels.AdamW{
		LearningRate: float32(o.LearningRate),
		Beta1:        float32(o.Beta1),
		Beta2:        float32(o.Beta2),
		Eps:          float32(o.Eps),
		WeightDecay:  float32(o.WeightDecay),
		Correction1:  float32(1 - math.Pow(o.Beta1, float64(step))),
		Correction2:  float32(1 - math.Pow(o.Beta2, float64(step))),
		GradScale:    float32(scale),
	}
}
