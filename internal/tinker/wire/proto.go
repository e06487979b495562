package wire

import (
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// field is one field of a protobuf message. Its bytes are part of the input.
type field struct {
	number  protowire.Number
	kind    protowire.Type
	integer uint64 // of a varint or fixed64
	bytes   []byte
}

// is reports whether f has this number and a length. As in other decoders, a field of the wrong kind is unknown.
func (f field) is(number protowire.Number) bool {
	return f.number == number && f.kind == protowire.BytesType
}

func (f field) isVarint(number protowire.Number) bool {
	return f.number == number && f.kind == protowire.VarintType
}

// eachField visits a message's fields in order.
func eachField(message []byte, visit func(field) error) error {
	for len(message) > 0 {
		f, size := nextField(message)
		if size < 0 {
			return fmt.Errorf("the protobuf is malformed: %w", protowire.ParseError(size))
		}
		if err := visit(f); err != nil {
			return err
		}
		message = message[size:]
	}
	return nil
}

// nextField returns a negative size for malformed input, as protowire does.
func nextField(message []byte) (f field, size int) {
	var tagSize int
	if f.number, f.kind, tagSize = protowire.ConsumeTag(message); tagSize < 0 {
		return f, tagSize
	}
	switch value := message[tagSize:]; f.kind {
	case protowire.VarintType:
		f.integer, size = protowire.ConsumeVarint(value)
	case protowire.Fixed64Type:
		f.integer, size = protowire.ConsumeFixed64(value)
	case protowire.BytesType:
		f.bytes, size = protowire.ConsumeBytes(value)
	default:
		size = protowire.ConsumeFieldValue(f.number, f.kind, value)
	}
	if size < 0 {
		return f, size
	}
	return f, tagSize + size
}

// mapEntry splits an entry of a map whose keys are strings.
func mapEntry(entry []byte) (key string, value field, err error) {
	err = eachField(entry, func(f field) error {
		if f.is(1) {
			key = string(f.bytes)
		} else if f.number == 2 {
			value = f
		}
		return nil
	})
	return key, value, err
}

// readDoubleEntry adds an entry of a map<string, double> to m, which it makes if need be.
func readDoubleEntry(m *map[string]float64, entry []byte) error {
	key, value, err := mapEntry(entry)
	if *m == nil {
		*m = map[string]float64{}
	}
	(*m)[key] = math.Float64frombits(value.integer)
	return err
}

// readShape adds one field of a repeated int64, packed or not, to shape.
func readShape(shape *[]int64, f field) error {
	if f.kind == protowire.VarintType {
		*shape = append(*shape, int64(f.integer))
	}
	for packed := f.bytes; len(packed) > 0; {
		value, size := protowire.ConsumeVarint(packed)
		if size < 0 {
			return fmt.Errorf("a shape is malformed: %w", protowire.ParseError(size))
		}
		*shape, packed = append(*shape, int64(value)), packed[size:]
	}
	return nil
}

// readArray decodes little-endian values. The result is never nil without an error.
func readArray[T int32 | int64 | float32](raw []byte) ([]T, error) {
	width := binary.Size(T(0))
	if len(raw)%width != 0 {
		return nil, fmt.Errorf("%d bytes are not a whole number of %T values", len(raw), T(0))
	}
	values := make([]T, len(raw)/width)
	if len(values) == 0 {
		return values, nil
	}
	_, err := binary.Decode(raw, binary.LittleEndian, values)
	return values, err
}

// message is a protobuf message that is being written.
type message []byte

func (m message) bytes(number protowire.Number, value []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, number, protowire.BytesType), value)
}

func (m message) text(number protowire.Number, value string) message {
	return m.bytes(number, []byte(value))
}

func (m message) varint(number protowire.Number, value int64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, number, protowire.VarintType), uint64(value))
}

func (m message) shape(number protowire.Number, shape []int64) message {
	for _, size := range shape {
		m = m.varint(number, size)
	}
	return m
}

func (m message) doubles(number protowire.Number, values map[string]float64) message {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		entry := protowire.AppendTag(message{}.text(1, key), 2, protowire.Fixed64Type)
		m = m.bytes(number, protowire.AppendFixed64(entry, math.Float64bits(values[key])))
	}
	return m
}

// littleEndian returns the bytes of values.
func littleEndian[T int32 | int64 | float32](values []T) []byte {
	raw, _ := binary.Append(nil, binary.LittleEndian, values) // it fails only for types without a fixed size
	return raw
}
