package lora

import (
	"bytes"
	"testing"

	"lockstep/kernels"
)

// bf16Memory is a device that can hold one buffer.
type bf16Memory struct {
	kernels.Backend
	content []byte
}

const firstAddress = 1 << 20

func (m *bf16Memory) Info() kernels.Info { return kernels.Info{DType: kernels.BF16} }

func (m *bf16Memory) Alloc(size int) (kernels.Buffer, error) {
	m.content = make([]byte, size)
	return kernels.Buffer{Addr: firstAddress, Size: size}, nil
}

func (m *bf16Memory) Upload(dst kernels.Buffer, src []byte) { copy(m.at(dst), src) }

func (m *bf16Memory) at(b kernels.Buffer) []byte { return m.content[b.Addr-firstAddress:][:b.Size] }

func TestALargeSnapshotIsRoundedInPiecesThatMeet(t *testing.T) {
	l, err := NewLayout([]Site{{{Name: "wide", In: roundedAtOnce / 16, Out: 8}}}, Config{Rank: 16, Alpha: 1})
	noError(t, err)
	w, want := &Weights{Layout: l, Values: make([]float32, l.Size)}, make([]uint16, l.Size)
	for i := range want {
		w.Values[i] = float32(1 + i%251)
		want[i] = kernels.ToBF16(w.Values[i])
	}
	device := new(bf16Memory)
	s, err := NewSnapshot(NewStore(device, 1<<30), w)
	noError(t, err)
	if !bytes.Equal(device.at(s.View().Weights.Buffer()), kernels.Bytes(want)) {
		t.Error("the device has other values")
	}
}
