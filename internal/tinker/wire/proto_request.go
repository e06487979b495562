package wire

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
)

// MarshalProto returns the request as a ForwardBackwardRequest.
func (r *ForwardRequest) MarshalProto() []byte {
	m := message{}.text(1, r.ModelID).varint(2, r.SeqID)
	for _, d := range r.Data {
		m = m.bytes(3, d.marshalProto())
	}
	m = m.text(4, r.Loss).doubles(5, r.LossConfig)
	if r.ForwardOnly {
		m = m.varint(6, 1)
	}
	return m
}

func (d Datum) marshalProto() message {
	text := message{}.bytes(1, littleEndian(d.Input))
	m := message{}.bytes(1, message{}.bytes(1, text))
	for _, name := range slices.Sorted(maps.Keys(d.Inputs)) {
		m = m.bytes(2, message{}.text(1, name).bytes(2, d.Inputs[name].marshalProto()))
	}
	return m
}

// UnmarshalProto reads a ForwardBackwardRequest. After an error, r has the fields that came before the
// fault, and clients write the Turn first.
func (r *ForwardRequest) UnmarshalProto(encoded []byte) error {
	*r = ForwardRequest{}
	return eachField(encoded, func(f field) error {
		switch {
		case f.is(1):
			r.ModelID = string(f.bytes)
		case f.isVarint(2):
			r.SeqID = int64(f.integer)
		case f.is(3):
			d, err := readDatum(f.bytes)
			if err != nil {
				return fmt.Errorf("sequence %d: %w", len(r.Data), err)
			}
			return r.addDatum(d)
		case f.is(4):
			r.Loss = string(f.bytes)
		case f.is(5):
			return readDoubleEntry(&r.LossConfig, f.bytes)
		case f.isVarint(6):
			r.ForwardOnly = f.integer != 0
		case f.is(7):
			return r.readTypedSetting(f.bytes)
		case f.is(8):
			return errors.New("the request has losses for extra heads, which this server's model lacks")
		}
		return nil
	})
}

// readTypedSetting reads an entry of loss_fn_config_v2, whose values are numbers or text.
func (r *ForwardRequest) readTypedSetting(entry []byte) error {
	key, value, err := mapEntry(entry)
	if err != nil {
		return err
	}
	return eachField(value.bytes, func(f field) error {
		if f.is(2) {
			return fmt.Errorf("the setting %.40q of loss %.40q is text, but this server's losses take only numbers", key, r.Loss)
		}
		if f.number == 1 {
			if r.LossConfig == nil {
				r.LossConfig = map[string]float64{}
			}
			r.LossConfig[key] = math.Float64frombits(f.integer)
		}
		return nil
	})
}

func readDatum(encoded []byte) (Datum, error) {
	d := Datum{Inputs: map[string]*Tensor{}}
	err := eachField(encoded, func(f field) error {
		switch {
		case f.is(1):
			return eachField(f.bytes, d.readChunk)
		case f.is(2) && len(d.Inputs) == maxInputs:
			return errTooManyInputs
		case f.is(2):
			name, value, err := mapEntry(f.bytes)
			if err != nil {
				return err
			}
			if d.Inputs[name], err = readTensor(value.bytes); err != nil {
				return fmt.Errorf("%.40q: %w", name, err)
			}
		}
		return nil
	})
	return d, err
}

// readChunk reads a Chunk's one field. Skipping an unknown kind would shift every later position.
func (d *Datum) readChunk(kind field) error {
	switch {
	case kind.is(2), kind.is(4):
		return errNotText("image")
	case kind.is(3):
		return errNotText("dmel")
	case !kind.is(1):
		return errNotText("unknown")
	}
	return eachField(kind.bytes, func(f field) error {
		if !f.is(1) {
			return nil
		}
		tokens, err := readArray[int32](f.bytes)
		d.Input = append(d.Input, tokens...)
		return err
	})
}
