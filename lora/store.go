package lora

import (
	"fmt"
	"sync"

	"lockstep/kernels"
)

// Store is the device memory that is set aside for adapters and snapshots. Like the device, it and
// its adapters belong to one goroutine; only Retain and a Snapshot's methods may be called from others.
type Store struct {
	device kernels.Backend
	budget int
	used   int
	live   map[kernels.Buffer]struct{}

	mutex    sync.Mutex
	released []kernels.Buffer // by other goroutines, which may not touch the device
}

// NewStore returns a store that takes at most budget bytes, as they are needed.
func NewStore(device kernels.Backend, budget int) *Store {
	return &Store{device: device, budget: budget, live: map[kernels.Buffer]struct{}{}}
}

// Retain adds a reference to s, and reports whether it could: s must be in this store, and not released.
func (st *Store) Retain(s *Snapshot) bool {
	for s.store == st {
		references := s.references.Load()
		if references <= 0 {
			break
		}
		if s.references.CompareAndSwap(references, references+1) {
			return true
		}
	}
	return false
}

// Close frees every adapter and snapshot in the store.
func (st *Store) Close() {
	for buffer := range st.live {
		st.device.Free(buffer)
	}
	clear(st.live)
}

func (st *Store) alloc(size int) (kernels.Buffer, error) {
	st.collect()
	if st.used+size > st.budget {
		return kernels.Buffer{}, fmt.Errorf("the %d bytes planned for adapters have no room for %d more: "+
			"release snapshots and close trainers that are no longer used, or plan for more snapshots", st.budget, size)
	}
	buffer, err := st.device.Alloc(size)
	if err != nil {
		return kernels.Buffer{}, err
	}
	st.used += buffer.Size
	st.live[buffer] = struct{}{}
	return buffer, nil
}

func (st *Store) release(buffer kernels.Buffer) {
	st.mutex.Lock()
	defer st.mutex.Unlock()
	st.released = append(st.released, buffer)
}

func (st *Store) collect() {
	st.mutex.Lock()
	released := st.released
	st.released = nil
	st.mutex.Unlock()
	for _, buffer := range released {
		st.device.Free(buffer)
		st.used -= buffer.Size
		delete(st.live, buffer)
	}
}
