package host

import (
	"context"
	"fmt"
	"os"
	"sync"

	"lockstep/kernels"
	"lockstep/lora"
)

// frozen is weights that never change. Samplers and their calls hold references to it.
type frozen struct {
	host     *Host
	layout   *lora.Layout
	tenant   tenant
	snapshot *lora.Snapshot // while it is on the device
	audience audience

	mutex      sync.Mutex
	references int
	values     []float32 // nil once they are in the file
	file       *os.File
}

// newFrozen returns w with one reference. It takes over snapshot, which is nil or holds w.
func (h *Host) newFrozen(w *lora.Weights, snapshot *lora.Snapshot) (*frozen, error) {
	f := &frozen{host: h, layout: w.Layout, values: w.Values, snapshot: snapshot, references: 1}
	f.tenant.adapter, f.tenant.bytes = f, h.snapshotBytes(w.Layout)
	if err := h.memory.keep(f); err != nil {
		f.free()
		return nil, err
	}
	if snapshot != nil && !h.device.adopt(&f.tenant) {
		f.free()
	}
	return f, nil
}

// retain adds a reference, and reports whether f still had one.
func (f *frozen) retain() bool {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.references == 0 {
		return false
	}
	f.references++
	return true
}

func (f *frozen) release() {
	f.mutex.Lock()
	f.references--
	last := f.references == 0
	f.mutex.Unlock()
	if last {
		f.host.device.discard(&f.tenant)
		f.host.memory.drop(f)
	}
}

func (f *frozen) weights() (*lora.Weights, error) {
	f.mutex.Lock()
	values, file := f.values, f.file
	f.mutex.Unlock()
	if file != nil {
		values = make([]float32, f.layout.Size)
		if _, err := file.ReadAt(kernels.Bytes(values), 0); err != nil {
			return nil, fmt.Errorf("reading a sampler's weights back from the disk: %w", err)
		}
	}
	return &lora.Weights{Layout: f.layout, Values: values}, nil
}

func (f *frozen) upload() error {
	w, err := f.weights()
	if err == nil {
		f.snapshot, err = f.host.engine.NewSnapshot(context.Background(), w)
	}
	return err
}

func (f *frozen) evict() { f.free() }

func (f *frozen) free() {
	f.snapshot.Release()
	f.snapshot = nil
}
