package host

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"lockstep/engine"
	"lockstep/lora"
)

var (
	// ErrBusy is the cause of an error that closing other trainers or samplers would cure.
	ErrBusy = errors.New("no room for another adapter")
	// ErrClosed is returned by calls on a closed host, trainer or sampler.
	ErrClosed = errors.New("the adapter was unloaded")
)

// Options limits what adapters take beside the device. Zero values choose defaults.
type Options struct {
	// Memory is the bytes of host memory: 16 a value for a trainer, and 4 for a sampler. The default is four
	// times what the engine plans for adapters, and at least 2 GiB.
	Memory int
	// SpillDir is where the samplers that were used longest ago go when Memory is full. The files have no
	// names, so a crash leaves none. With "", nothing is written.
	SpillDir string
	Spill    int // bytes in SpillDir; the default is 32 GiB
}

// Host is an engine and the adapters of its clients.
type Host struct {
	engine *engine.Engine
	device *device
	memory *memory
	base   audience // of the model without an adapter

	mutex    sync.Mutex
	closed   bool
	trainers map[*Trainer]struct{}
	samplers map[*Sampler]struct{}
}

// New returns a host on e. Close it before e.
func New(e *engine.Engine, o Options) *Host {
	o.Memory = cmp.Or(o.Memory, max(4*e.Memory().Adapters, 2<<30))
	o.Spill = cmp.Or(o.Spill, 32<<30)
	return &Host{
		engine:   e,
		device:   newDevice(e.Memory().Adapters),
		memory:   &memory{Options: o},
		trainers: map[*Trainer]struct{}{},
		samplers: map[*Sampler]struct{}{},
	}
}

// Engine returns the engine, for its shape, limits and load.
func (h *Host) Engine() *engine.Engine { return h.engine }

// Stats is a host's state at one moment.
type Stats struct {
	Trainers, Samplers                 int // that are open
	TrainersOnDevice, SamplersOnDevice int
	Waiting                            int // calls that wait for room on the device
	DeviceBytes, DeviceLimit           int
	MemoryBytes, MemoryLimit           int
	SpilledBytes                       int
	Uploads, Evictions                 int // since the start
}

// Stats never waits for the device or the disk.
func (h *Host) Stats() Stats {
	h.mutex.Lock()
	s := Stats{Trainers: len(h.trainers), Samplers: len(h.samplers)}
	h.mutex.Unlock()
	h.device.report(&s)
	h.memory.report(&s)
	return s
}

// Close closes every trainer and sampler, and fails the calls that wait for room.
func (h *Host) Close() {
	h.mutex.Lock()
	h.closed = true
	trainers, samplers := slices.Collect(maps.Keys(h.trainers)), slices.Collect(maps.Keys(h.samplers))
	h.mutex.Unlock()
	h.device.close()
	for _, t := range trainers {
		t.Close()
	}
	for _, s := range samplers {
		s.Close()
	}
}

// unlessClosed runs add under the host's lock, so that Close sees all that was added.
func (h *Host) unlessClosed(add func()) error {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	if h.closed {
		return ErrClosed
	}
	add()
	return nil
}

// check refuses at once an adapter that could never get on the device, where it takes so many bytes.
func (h *Host) check(w *lora.Weights, bytes int) error {
	plan := h.engine.Memory()
	switch {
	case len(w.Values) != w.Layout.Size || !w.Layout.Fits(h.engine.Sites()):
		return errors.New("the adapter was made for another model")
	case w.Layout.Rank > plan.Rank:
		return fmt.Errorf("the adapter has rank %d, but this server takes up to %d: lower the rank, or raise --max-rank", w.Layout.Config.Rank, plan.Rank)
	case w.Layout.AdaptsHead() && !plan.Head:
		return fmt.Errorf("the adapter changes %s, for which this server has planned no memory", lora.Head)
	case bytes > plan.Adapters:
		return fmt.Errorf("the adapter needs %d bytes on the device, but %d are planned for all: lower its rank", bytes, plan.Adapters)
	}
	return nil
}

func (h *Host) snapshotBytes(l *lora.Layout) int {
	return l.SnapshotBytes(h.engine.Memory().Device.DType)
}
