package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

// ErrNoDevice is the cause of Open's error on a machine without an NVIDIA driver or card.
var ErrNoDevice = driver.ErrNoDevice

var errClosed = errors.New("cuda: the device is closed")

type backend struct {
	device    *driver.Device
	info      kernels.Info
	modules   []driver.Module
	kernels   map[string]driver.Kernel
	staging   staging
	buffers   map[uintptr]struct{}
	graphs    map[*graph]struct{}
	capturing bool
	err       error // the first failure
}

// Open opens the card with the given number, counting from 0. The environment variable
// LOCKSTEP_CUDA_DRIVER names a library to load in place of libcuda.so.1.
func Open(ordinal int) (kernels.Backend, error) {
	device, err := driver.Open(driverPath(), ordinal)
	if err != nil {
		return nil, fmt.Errorf("cuda: %w", err)
	}
	b := &backend{
		device:  device,
		kernels: map[string]driver.Kernel{},
		buffers: map[uintptr]struct{}{},
		graphs:  map[*graph]struct{}{},
	}
	if err := b.start(); err != nil {
		return nil, errors.Join(fmt.Errorf("cuda: %w", err), b.Close())
	}
	return b, nil
}

// Count returns the number of cards that Open can choose from, without opening one.
func Count() (int, error) {
	count, err := driver.Count(driverPath())
	if err != nil && !errors.Is(err, ErrNoDevice) {
		return 0, fmt.Errorf("cuda: %w", err)
	}
	return count, nil
}

func driverPath() string { return cmp.Or(os.Getenv("LOCKSTEP_CUDA_DRIVER"), "libcuda.so.1") }

func (b *backend) start() error {
	if err := b.loadImages(); err != nil {
		return err
	}
	pinned, err := b.device.AllocHost(stagingBytes)
	if err != nil {
		return err
	}
	b.staging = staging{pinned: pinned}
	free, err := b.device.Available()
	b.info = kernels.Info{
		Kind: "cuda",
		Name: b.device.Name,
		Detail: fmt.Sprintf("compute capability %d.%d, %d multiprocessors, driver for CUDA %s",
			b.device.Major, b.device.Minor, b.device.Processors, b.device.VersionName()),
		DType: kernels.BF16,
		Free:  free,
	}
	return err
}

func (b *backend) Info() kernels.Info { return b.info }

// record keeps err if it is the first failure.
func (b *backend) record(err error) {
	if b.err == nil && err != nil {
		b.err = fmt.Errorf("cuda: %w", err)
	}
}

func (b *backend) Sync() error {
	b.requireNoCapture("Sync")
	if b.err == nil {
		b.record(b.device.Sync())
		b.staging.used = 0
	}
	return b.err
}

func (b *backend) Close() error {
	if errors.Is(b.err, errClosed) {
		return nil
	}
	// Copies may be in flight after a failure too, so this waits whether or not there was one.
	errs := []error{b.device.Sync()}
	for g := range b.graphs {
		errs = append(errs, b.device.FreeGraph(g.handle))
	}
	for address := range b.buffers {
		errs = append(errs, b.device.Free(address))
	}
	if b.staging.pinned != nil {
		errs = append(errs, b.device.FreeHost(b.staging.pinned))
	}
	for _, module := range b.modules {
		errs = append(errs, b.device.Unload(module))
	}
	errs = append(errs, b.device.Close())

	// A failed context answers every call with the failure that was already reported.
	if b.err != nil {
		errs = nil
	}
	*b = backend{info: b.info, device: b.device, err: errClosed}
	return cmp.Or(errs...)
}
