package host

import (
	"context"
	"errors"
	"fmt"

	"lockstep/engine"
	"lockstep/lora"
)

// learner is a trainer's numbers, on the device or in host memory.
type learner struct {
	host      *Host
	tenant    tenant
	hostBytes int

	trainer     *engine.Trainer // while it is on the device
	state       *lora.State     // nil while the device has a newer one
	accumulated bool            // the gradient may not be zero
	gradient    *lora.Weights   // while it is off the device, if accumulated
	lost        error           // why it could not be copied off the device
}

// newLearner returns s as a learner, which takes over so many bytes of host memory from an earlier one.
func (h *Host) newLearner(s *lora.State, inherited int) (*learner, error) {
	layout := s.Weights.Layout
	l := &learner{host: h, state: s, hostBytes: 4 * valueBytes(layout)}
	// Its passes read a snapshot.
	l.tenant.adapter, l.tenant.bytes, l.tenant.trainer = l, layout.AdapterBytes()+h.snapshotBytes(layout), true
	if h.engine.Memory().Trainers == 0 {
		return nil, errors.New("this server does not train")
	}
	if err := h.check(s.Weights, l.tenant.bytes); err != nil {
		return nil, err
	}
	if len(s.Moment1) != len(s.Moment2) || (s.Moment1 != nil && len(s.Moment1) != layout.Size) {
		return nil, errors.New("the optimizer's state does not belong to the adapter")
	}
	return l, h.memory.resize(inherited, l.hostBytes)
}

func (l *learner) freeze(ctx context.Context) (*frozen, error) {
	w, err := l.trainer.Weights(ctx)
	if err != nil {
		return nil, err
	}
	snapshot, err := l.trainer.Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	return l.host.newFrozen(w, snapshot)
}

func (l *learner) upload() (err error) {
	ctx := context.Background()
	switch {
	case l.lost != nil:
		return fmt.Errorf("the trainer was lost while it left the device, so load a saved state: %w", l.lost)
	case l.state.Moment1 == nil:
		l.trainer, err = l.host.engine.NewTrainer(ctx, l.state.Weights)
	default:
		l.trainer, err = l.host.engine.RestoreTrainer(ctx, l.state)
	}
	if err != nil || l.gradient == nil {
		return err
	}
	if err := l.trainer.SetGradient(ctx, l.gradient); err != nil {
		l.free()
		return err
	}
	l.gradient = nil
	return nil
}

func (l *learner) evict() {
	ctx := context.Background()
	if l.state == nil {
		l.state, l.lost = l.trainer.State(ctx)
	}
	if l.accumulated && l.lost == nil {
		l.gradient, l.lost = l.trainer.Gradient(ctx)
	}
	l.free()
}

func (l *learner) free() {
	l.trainer.Close()
	l.trainer = nil
}
