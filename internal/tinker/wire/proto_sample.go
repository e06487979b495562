package wire

import (
	"errors"
	"fmt"
)

// noAlternative is the logprob of an empty cell of a TopkLogprobs. Its token is 0.
const noAlternative = -99999

// MarshalProto returns the result as a SampleResponse.
func (r *SampleResult) MarshalProto() []byte {
	var m message
	for _, s := range r.Sequences {
		m = m.bytes(1, s.marshalProto())
	}
	if r.PromptLogprobs != nil {
		m = m.bytes(2, littleEndian(r.PromptLogprobs))
	}
	if r.PromptTop != nil {
		m = m.bytes(3, r.PromptTop.marshalProto())
	}
	m = m.varint(4, int64(r.CachedTokens))
	if r.TargetLogprobs != nil {
		m = m.bytes(5, r.TargetLogprobs.marshalProto())
	}
	if r.DrawnTokens != nil && r.DrawnLogprobs != nil {
		m = m.bytes(6, message{}.bytes(1, r.DrawnTokens.marshalProto()).bytes(2, r.DrawnLogprobs.marshalProto()))
	}
	return m
}

func (s Sequence) marshalProto() message {
	var m message
	if s.StopReason == Truncated {
		m = m.varint(1, 1)
	}
	m = m.bytes(2, littleEndian(s.Tokens)).bytes(3, littleEndian(s.Logprobs))
	if s.Top != nil {
		m = m.bytes(4, s.Top.marshalProto())
	}
	return m
}

func (t Top) marshalProto() message {
	k := 1 // with none, a client would see no positions either
	for _, row := range t {
		k = max(k, len(row))
	}
	tokens, logprobs := make([]int32, 0, len(t)*k), make([]float32, 0, len(t)*k)
	for _, row := range t {
		for i := range k {
			cell := Alternative{Logprob: noAlternative}
			if i < len(row) {
				cell = row[i]
			}
			tokens, logprobs = append(tokens, cell.Token), append(logprobs, cell.Logprob)
		}
	}
	return message{}.bytes(1, littleEndian(tokens)).bytes(2, littleEndian(logprobs)).varint(3, int64(k)).varint(4, int64(len(t)))
}

// UnmarshalProto reads a SampleResponse.
func (r *SampleResult) UnmarshalProto(encoded []byte) error {
	*r = SampleResult{}
	return eachField(encoded, func(f field) (err error) {
		switch {
		case f.is(1):
			err = r.readSequence(f.bytes)
		case f.is(2):
			r.PromptLogprobs, err = readArray[float32](f.bytes)
		case f.is(3):
			r.PromptTop, err = readTop(f.bytes)
		case f.isVarint(4):
			r.CachedTokens = int(int32(f.integer))
		case f.is(5):
			r.TargetLogprobs, err = readTensor(f.bytes)
		case f.is(6):
			err = eachField(f.bytes, r.readDrawn)
		}
		return err
	})
}

func (r *SampleResult) readDrawn(f field) (err error) {
	switch {
	case f.is(1):
		r.DrawnTokens, err = readTensor(f.bytes)
	case f.is(2):
		r.DrawnLogprobs, err = readTensor(f.bytes)
	}
	return err
}

func (r *SampleResult) readSequence(encoded []byte) error {
	if len(r.Sequences) == MaxData {
		return errTooMuchData
	}
	s := Sequence{StopReason: Stopped}
	err := eachField(encoded, func(f field) (err error) {
		switch {
		case f.isVarint(1) && f.integer == 1:
			s.StopReason = Truncated
		case f.isVarint(1) && f.integer != 0:
			err = fmt.Errorf("a sample has the unknown stop reason %d", f.integer)
		case f.is(2):
			s.Tokens, err = readArray[int32](f.bytes)
		case f.is(3):
			s.Logprobs, err = readArray[float32](f.bytes)
		case f.is(4):
			s.Top, err = readTop(f.bytes)
		}
		return err
	})
	r.Sequences = append(r.Sequences, s)
	return err
}

func readTop(encoded []byte) (Top, error) {
	var tokens []int32
	var logprobs []float32
	var k int
	err := eachField(encoded, func(f field) (err error) {
		switch {
		case f.is(1):
			tokens, err = readArray[int32](f.bytes)
		case f.is(2):
			logprobs, err = readArray[float32](f.bytes)
		case f.isVarint(3):
			k = int(uint32(f.integer))
		}
		return err
	})
	if err != nil || len(tokens) == 0 {
		return nil, err
	}
	if k == 0 || len(tokens)%k != 0 || len(logprobs) != len(tokens) {
		return nil, errors.New("the likeliest tokens and their logprobs do not fill the same rows")
	}
	top := make(Top, len(tokens)/k)
	for i, token := range tokens {
		if cell := (Alternative{token, logprobs[i]}); cell != (Alternative{Logprob: noAlternative}) {
			top[i/k] = append(top[i/k], cell)
		}
	}
	return top, nil
}
