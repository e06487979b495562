//go:build !cgo

package lockstep

import (
	"context"
	"errors"

	"lockstep/kernels"
)

var errNoDevice = errors.New("this build of lockstep has no device, because it was made without cgo: " +
	"set engine.url to a machine that runs `lockstep serve`, or use a full build for Linux")

// OpenDevice always fails, because both back ends need cgo.
func OpenDevice(Options) (kernels.Backend, error) { return nil, errNoDevice }

// CountGPUs always fails, because the driver needs cgo.
func CountGPUs() (int, error) { return 0, errNoDevice }

// NewGPUGroupID always fails, because NCCL needs cgo.
func NewGPUGroupID() ([]byte, error) { return nil, errNoDevice }

// JoinGPUGroup always fails, because NCCL needs cgo.
func JoinGPUGroup(context.Context, GPUGroupOptions) (GPUGroup, error) { return nil, errNoDevice }
