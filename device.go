//go:build cgo

package lockstep

import (
	"context"
	"errors"
	"fmt"

	"lockstep/kernels"
	"lockstep/kernels/cpu"
	"lockstep/kernels/cuda"
)

// OpenDevice opens the back end that o names, for programs that call engine.New or the kernels.
func OpenDevice(o Options) (kernels.Backend, error) {
	switch o.Device {
	case "cuda":
		return cuda.Open(o.GPU)
	case "", "auto":
		device, err := cuda.Open(o.GPU)
		if err == nil {
			return device, nil
		}
		if !errors.Is(err, cuda.ErrNoDevice) {
			o.notice(fmt.Sprintf("using the CPU, because the GPU cannot be used: %v", err))
		}
		fallthrough
	case "cpu":
		return cpu.Open(cpu.Options{Threads: o.Threads})
	}
	return nil, fmt.Errorf("unknown device %q: use auto, cpu or cuda", o.Device)
}

// CountGPUs returns the number of visible cards, which is 0 on a machine without a driver.
func CountGPUs() (int, error) { return cuda.Count() }

// NewGPUGroupID returns the ID that all ranks of a new group need. The process must live until they have joined.
func NewGPUGroupID() ([]byte, error) { return cuda.NewGroupID() }

// JoinGPUGroup returns once all ranks have joined. Call it before Open, whose memory plan then leaves NCCL its share.
func JoinGPUGroup(ctx context.Context, o GPUGroupOptions) (GPUGroup, error) {
	group, err := cuda.JoinGroup(ctx, cuda.GroupOptions(o))
	if err != nil {
		return nil, err
	}
	return group, nil
}
