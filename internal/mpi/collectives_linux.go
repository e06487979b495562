package mpi

// #include <stdlib.h>
// #include "library.h"
import "C"

import (
	"context"
	"encoding/binary"
	"slices"
	"unsafe"
)

const (
	pieceBytes  = 4 << 20 // the most that one MPI call moves
	floatBytes  = 4
	lengthBytes = 8
)

// staging is C memory for a piece. It is never freed, because a collective that was given up may still use it.
type staging struct {
	bytes           []byte
	counts, offsets []C.int // by rank
}

func newStaging(ranks int) staging {
	return staging{
		bytes:   unsafe.Slice((*byte)(C.malloc(pieceBytes)), pieceBytes),
		counts:  unsafe.Slice((*C.int)(C.malloc(C.size_t(ranks)*C.sizeof_int)), ranks),
		offsets: unsafe.Slice((*C.int)(C.malloc(C.size_t(ranks)*C.sizeof_int)), ranks),
	}
}

// Sum adds the count float32 values at addr, outside the Go heap, over all ranks and in place.
func (w *World) Sum(ctx context.Context, addr uintptr, count int) error {
	const pieceFloats = pieceBytes / floatBytes
	return w.collective(ctx, func() error {
		for first := 0; first < count; first += pieceFloats {
			piece := C.size_t(addr) + C.size_t(first*floatBytes)
			if err := w.finish(ctx, C.library_sum(piece, C.int(min(count-first, pieceFloats)))); err != nil {
				return err
			}
		}
		return nil
	})
}

// Broadcast returns rank 0's data.
func (w *World) Broadcast(ctx context.Context, data []byte) ([]byte, error) {
	err := w.collective(ctx, func() error {
		length := encodeLength(data)
		if err := w.broadcast(ctx, length); err != nil {
			return err
		}
		if w.rank != 0 {
			data = make([]byte, binary.LittleEndian.Uint64(length))
		}
		return w.broadcast(ctx, data)
	})
	if err != nil {
		return nil, err
	}
	return data, nil
}

// broadcast fills data, which is equally long on all ranks, with rank 0's.
func (w *World) broadcast(ctx context.Context, data []byte) error {
	staged := w.staging.bytes
	for piece := range slices.Chunk(data, pieceBytes) {
		if w.rank == 0 {
			copy(staged, piece)
		}
		if err := w.finish(ctx, C.library_broadcast(unsafe.Pointer(&staged[0]), C.int(len(piece)))); err != nil {
			return err
		}
		if w.rank != 0 {
			copy(piece, staged)
		}
	}
	return nil
}

// AllGather returns what each rank gave.
func (w *World) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	all := make([][]byte, w.size)
	err := w.collective(ctx, func() error {
		for rank := range all {
			all[rank] = make([]byte, lengthBytes)
		}
		if err := w.gather(ctx, all, encodeLength(mine)); err != nil {
			return err
		}
		for rank, length := range all {
			all[rank] = make([]byte, binary.LittleEndian.Uint64(length))
		}
		return w.gather(ctx, all, mine)
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// gather fills all, whose lengths every rank knows. A piece holds an equal part of what each has left.
func (w *World) gather(ctx context.Context, all [][]byte, mine []byte) error {
	s, left := w.staging, slices.Clone(all)
	for s.layOut(left) > 0 {
		mine = mine[copy(s.part(w.rank), mine):]
		if err := w.finish(ctx, C.library_gather(unsafe.Pointer(&s.bytes[0]), &s.counts[0], &s.offsets[0])); err != nil {
			return err
		}
		for rank := range left {
			left[rank] = left[rank][copy(left[rank], s.part(rank)):]
		}
	}
	return nil
}

// layOut gives each rank its part of the next piece, and returns the piece's length.
func (s staging) layOut(left [][]byte) int {
	total := 0
	for rank, bytes := range left {
		count := min(len(bytes), pieceBytes/len(left))
		s.counts[rank], s.offsets[rank] = C.int(count), C.int(total)
		total += count
	}
	return total
}

func (s staging) part(rank int) []byte { return s.bytes[s.offsets[rank]:][:s.counts[rank]] }

func encodeLength(data []byte) []byte {
	return binary.LittleEndian.AppendUint64(nil, uint64(len(data)))
}
