package wire

import (
	"encoding/binary"
	"fmt"
	"math"
)

// The values of protobuf's DType.
const (
	dtypeFloat32  = 1
	dtypeInt64    = 2
	dtypeInt32    = 3
	dtypeBFloat16 = 4
)

func (t *Tensor) marshalProto() message {
	values, dtype := littleEndian(t.Floats), int64(dtypeFloat32)
	if t.Ints != nil {
		values, dtype = littleEndian(t.Ints), dtypeInt64
	}
	var m message
	if t.RowStarts == nil {
		m = m.bytes(1, values)
	} else {
		m = m.bytes(2, m.bytes(1, values).bytes(2, littleEndian(t.RowStarts)).bytes(3, littleEndian(t.Columns)))
	}
	return m.varint(3, dtype).shape(4, t.Shape)
}

func readTensor(encoded []byte) (*Tensor, error) {
	t := new(Tensor)
	var values []byte
	var dtype uint64
	err := eachField(encoded, func(f field) (err error) {
		switch {
		case f.is(1):
			values, t.RowStarts, t.Columns = f.bytes, nil, nil
		case f.is(2):
			values, err = t.readSparse(f.bytes)
		case f.isVarint(3):
			dtype = f.integer
		case f.number == 4:
			err = readShape(&t.Shape, f)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return t, t.readValues(values, dtype)
}

func (t *Tensor) readSparse(encoded []byte) (values []byte, err error) {
	t.RowStarts, t.Columns = []int64{}, []int64{}
	err = eachField(encoded, func(f field) (err error) {
		switch {
		case f.is(1):
			values = f.bytes
		case f.is(2):
			t.RowStarts, err = readArray[int64](f.bytes)
		case f.is(3):
			t.Columns, err = readArray[int64](f.bytes)
		}
		return err
	})
	return values, err
}

// readValues widens the narrow types.
func (t *Tensor) readValues(raw []byte, dtype uint64) (err error) {
	switch dtype {
	case dtypeFloat32:
		t.Floats, err = readArray[float32](raw)
	case dtypeInt64:
		t.Ints, err = readArray[int64](raw)
	case dtypeInt32:
		var narrow []int32
		narrow, err = readArray[int32](raw)
		t.Ints = convert[int64](narrow)
	case dtypeBFloat16:
		t.Floats, err = readBFloat16(raw)
	default:
		err = fmt.Errorf("a tensor has the unknown dtype %d", dtype)
	}
	return err
}

func readBFloat16(raw []byte) ([]float32, error) {
	if len(raw)%2 != 0 {
		return nil, fmt.Errorf("%d bytes are not a whole number of bfloat16 values", len(raw))
	}
	values := make([]float32, len(raw)/2)
	for i := range values {
		values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(raw[2*i:])) << 16)
	}
	return values, nil
}
