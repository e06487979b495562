package lora

import (
	"sync/atomic"

	"lockstep/kernels"
)

// Snapshot is an adapter's weights at one moment, on a device and in its activation type. It never
// changes, and its memory is freed when the last reference is released.
type Snapshot struct {
	store      *Store
	buffer     kernels.Buffer
	view       kernels.Adapter
	head       bool
	references atomic.Int32
}

// NewSnapshot copies w to the store's device.
func NewSnapshot(st *Store, w *Weights) (*Snapshot, error) {
	s, err := emptySnapshot(st, w.Layout)
	if err != nil {
		return nil, err
	}
	if s.view.Weights.DType == kernels.F32 {
		st.device.Upload(s.view.Weights.Buffer(), kernels.Bytes(w.Values))
		return s, nil
	}
	rounded := make([]uint16, min(len(w.Values), roundedAtOnce))
	for first := 0; first < len(w.Values); first += roundedAtOnce {
		piece := rounded[:min(roundedAtOnce, len(w.Values)-first)]
		for i := range piece {
			piece[i] = kernels.ToBF16(w.Values[first+i])
		}
		st.device.Upload(s.view.Weights.SliceCols(first, len(piece)).Buffer(), kernels.Bytes(piece))
	}
	return s, nil
}

// roundedAtOnce bounds the host's copy of an adapter on its way to the device.
const roundedAtOnce = 1 << 22

// emptySnapshot returns a snapshot with one reference, whose weights the caller fills.
func emptySnapshot(st *Store, l *Layout) (*Snapshot, error) {
	dtype := st.device.Info().DType
	buffer, err := st.alloc(l.SnapshotBytes(dtype))
	if err != nil {
		return nil, err
	}
	s := &Snapshot{store: st, buffer: buffer, view: l.snapshotView(kernels.NewArena(buffer), dtype), head: l.AdaptsHead()}
	s.references.Store(1)
	st.device.Upload(s.view.Offsets.Buffer(), kernels.Bytes(l.Offsets))
	return s, nil
}

func (l *Layout) snapshotView(arena *kernels.Arena, dtype kernels.DType) kernels.Adapter {
	return kernels.Adapter{
		Weights: arena.Tensor(dtype, 1, l.Size),
		Offsets: arena.Tensor(kernels.I32, len(l.Offsets)/kernels.MaxParts, kernels.MaxParts),
		Rank:    l.Rank,
		Scale:   l.Scale,
	}
}

// SnapshotBytes returns the memory that a Snapshot takes on a device with the given activation type.
func (l *Layout) SnapshotBytes(dtype kernels.DType) int {
	var arena kernels.Arena
	l.snapshotView(&arena, dtype)
	return arena.Used()
}

// View returns the snapshot as the kernels read it.
func (s *Snapshot) View() kernels.Adapter { return s.view }

// AdaptsHead reports whether the snapshot changes the projection Head. The base model, nil, does not.
func (s *Snapshot) AdaptsHead() bool { return s != nil && s.head }

// Release drops a reference. It does nothing on nil, which stands for the base model.
func (s *Snapshot) Release() {
	if s == nil {
		return
	}
	switch left := s.references.Add(-1); {
	case left == 0:
		s.store.release(s.buffer)
	case left < 0:
		panic("lora: a snapshot was released twice")
	}
}
