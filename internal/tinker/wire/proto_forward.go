package wire

import (
	"errors"
	"slices"
)

// MarshalProto returns the result as a ForwardBackwardOutput. Neighbouring outputs with the same number
// of columns share a record.
func (r *ForwardResult) MarshalProto() []byte {
	m := message{}.text(1, outputType)
	for rest := r.Logprobs; len(rest) > 0; {
		count := 1
		for count < len(rest) && slices.Equal(rest[count].trailingShape(), rest[0].trailingShape()) {
			count++
		}
		m, rest = m.bytes(2, marshalRecord(rest[:count])), rest[count:]
	}
	return m.doubles(3, r.Metrics)
}

func (t *Tensor) trailingShape() []int64 { return t.Shape[min(1, len(t.Shape)):] }

func marshalRecord(outputs []*Tensor) message {
	var data []byte
	offsets := []int64{0}
	for _, t := range outputs {
		data = append(data, littleEndian(t.Floats)...)
		offsets = append(offsets, int64(len(data)))
	}
	batch := message{}.bytes(1, data).bytes(2, littleEndian(offsets)).varint(3, dtypeFloat32).shape(4, outputs[0].trailingShape())
	return message{}.bytes(2, message{}.text(1, Logprobs).bytes(2, batch)).varint(3, int64(len(outputs)))
}

// UnmarshalProto reads a ForwardBackwardOutput, and skips outputs other than the logprobs.
func (r *ForwardResult) UnmarshalProto(encoded []byte) error {
	*r = ForwardResult{}
	return eachField(encoded, func(f field) error {
		switch {
		case f.is(2):
			return eachField(f.bytes, r.readRecordField)
		case f.is(3):
			return readDoubleEntry(&r.Metrics, f.bytes)
		}
		return nil
	})
}

func (r *ForwardResult) readRecordField(f field) error {
	if !f.is(2) {
		return nil
	}
	name, value, err := mapEntry(f.bytes)
	if err != nil || name != Logprobs {
		return err
	}
	var b batchedTensor
	if err := eachField(value.bytes, b.readField); err != nil {
		return err
	}
	for i := range len(b.offsets) - 1 {
		t, err := b.part(i)
		if err != nil {
			return err
		}
		if err := r.addLogprobs(t); err != nil {
			return err
		}
	}
	return nil
}

// batchedTensor holds the tensors of several data end to end.
type batchedTensor struct {
	data     []byte
	offsets  []int64 // in bytes
	dtype    uint64
	trailing []int64
}

func (b *batchedTensor) readField(f field) (err error) {
	switch {
	case f.is(1):
		b.data = f.bytes
	case f.is(2):
		b.offsets, err = readArray[int64](f.bytes)
	case f.isVarint(3):
		b.dtype = f.integer
	case f.number == 4:
		err = readShape(&b.trailing, f)
	}
	return err
}

func (b *batchedTensor) part(i int) (*Tensor, error) {
	start, end := b.offsets[i], b.offsets[i+1]
	if start < 0 || end < start || end > int64(len(b.data)) {
		return nil, errors.New("the offsets of the logprobs are outside their data")
	}
	if len(b.trailing) > 1 || (len(b.trailing) == 1 && b.trailing[0] < 1) {
		return nil, errors.New("the logprobs are neither vectors nor matrices")
	}
	t := new(Tensor)
	if err := t.readValues(b.data[start:end], b.dtype); err != nil {
		return nil, err
	}
	t.Shape = append([]int64{int64(t.stored())}, b.trailing...)
	if len(b.trailing) == 1 {
		t.Shape[0] /= b.trailing[0]
	}
	return t, nil
}
