package lora

import (
	"errors"
	"fmt"
	"sync"

	"lockstep/kernels"
)

// ErrFull is the cause of the error when a store has no room. Nothing has changed then.
var ErrFull = errors.New("have no room")

// Store is the device memory that is set aside for adapters and snapshots. Like the device, it and
// its adapters belong to one goroutine; only Retain, Holds and a Snapshot's methods may be called from others.
type Store struct {
	device kernels.Backend
	budget int
	used   int
	live   map[kernels.Buffer]struct{}

	mutex    sync.Mutex
	released []kernels.Buffer // by other goroutines, which may not touch the device
	notices  chan struct{}
}

// NewStore returns a store that takes at most budget bytes, as they are needed.
func NewStore(device kernels.Backend, budget int) *Store {
	return &Store{device: device, budget: budget, live: map[kernels.Buffer]struct{}{}, notices: make(chan struct{}, 1)}
}

// Used returns the bytes that are taken, until the next Collect by what was released too.
func (st *Store) Used() int { return st.used }

// Released becomes ready when there is something to Collect.
func (st *Store) Released() <-chan struct{} { return st.notices }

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

// Holds reports whether s is in this store, and not released.
func (st *Store) Holds(s *Snapshot) bool { return s.store == st && s.references.Load() > 0 }

// Close frees every adapter and snapshot in the store.
func (st *Store) Close() {
	for buffer := range st.live {
		st.device.Free(buffer)
	}
	clear(st.live)
}

func (st *Store) alloc(size int) (kernels.Buffer, error) {
	st.Collect()
	if st.used+size > st.budget {
		return kernels.Buffer{}, fmt.Errorf("the %d bytes planned for adapters %w for %d more: "+
			"release snapshots and close trainers that are no longer used, or plan for more snapshots", st.budget, ErrFull, size)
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
	select {
	case st.notices <- struct{}{}:
	default:
	}
}

// Collect frees what was released. Taking memory does that too.
func (st *Store) Collect() {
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
