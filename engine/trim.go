package engine

import (
	"context"

	"lockstep/kernels"
)

// discarder is a back end whose memory takes room only once it is written.
type discarder interface {
	// Discard makes a whole allocation take no room again. What it holds afterwards is unspecified.
	Discard(kernels.Buffer)
}

// Trim gives the workspace's memory back to the system, where the device allows that and nothing is being sampled.
// It changes no result, but cached prefixes and the recorded forward pass are lost.
func (e *Engine) Trim(ctx context.Context) error {
	device, able := e.device.(discarder)
	if !able {
		return nil
	}
	return e.do(ctx, func() error {
		if e.sampler.busy() {
			return nil
		}
		e.sampler.yieldPages()
		if e.tape != nil {
			e.tape.rows = nil
		}
		device.Discard(e.workspace)
		return nil
	})
}
