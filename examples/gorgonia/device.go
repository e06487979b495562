//go:build gorgonia

package main

import (
	"errors"
	"runtime"
	"unsafe"

	"gorgonia.org/cu"

	"lockstep/kernels"
	"lockstep/kernels/cuda"
)

// device is one card, with memory from cu and ops from Lockstep. Both use the card's primary context, so an
// address from one is valid in the other. It stays on the goroutine that opened it.
type device struct {
	ops     kernels.Backend
	card    cu.Device
	buffers []cu.DevicePtr
	err     error // the first failure of alloc or upload
}

func openDevice(ordinal int) (*device, error) {
	card, err := cu.GetDevice(ordinal)
	if err != nil {
		return nil, err
	}
	context, err := card.RetainPrimaryCtx()
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread() // cu's calls use the thread's current context
	d := &device{card: card}
	if err = cu.SetCurrentContext(context); err == nil {
		d.ops, err = cuda.Open(ordinal)
	}
	if err != nil {
		return nil, errors.Join(err, d.close())
	}
	return d, nil
}

// close waits for the ops, by closing the back end, before it frees the memory that they use.
func (d *device) close() error {
	defer runtime.UnlockOSThread()
	var errs []error
	if d.ops != nil {
		errs = append(errs, d.ops.Close())
	}
	for _, address := range d.buffers {
		errs = append(errs, cu.MemFree(address))
	}
	return errors.Join(append(errs, d.card.ReleasePrimaryCtx())...)
}

func (d *device) alloc(size int) kernels.Buffer {
	var address cu.DevicePtr
	if d.err == nil {
		address, d.err = cu.MemAlloc(int64(size))
	}
	if address != 0 {
		d.buffers = append(d.buffers, address)
	}
	return kernels.Buffer{Addr: uintptr(address), Size: size}
}

func (d *device) tensor(dtype kernels.DType, rows, cols int) kernels.Tensor {
	return kernels.View(d.alloc(rows*cols*dtype.Size()), dtype, rows, cols)
}

// upload returns a tensor that holds the bytes once cu.Synchronize has returned.
func (d *device) upload(dtype kernels.DType, rows int, bytes []byte) kernels.Tensor {
	t := d.tensor(dtype, rows, len(bytes)/rows/dtype.Size())
	if d.err == nil {
		d.err = cu.MemcpyHtoD(cu.DevicePtr(t.Addr), unsafe.Pointer(&bytes[0]), int64(len(bytes)))
	}
	return t
}

// download reads a dense bf16 tensor. It does not wait for the ops.
func download(t kernels.Tensor) ([]uint16, error) {
	values := make([]uint16, t.Rows*t.Cols)
	err := cu.MemcpyDtoH(unsafe.Pointer(&values[0]), cu.DevicePtr(t.Addr), int64(t.Buffer().Size))
	return values, err
}
