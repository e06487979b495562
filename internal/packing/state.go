package packing

import (
	"encoding/json"
	"errors"
	"fmt"
)

const (
	maxStateBytes = 4 << 10 // a real one has under 200
	maxExtent     = 1 << 24
	maxBlock      = 4096
)

// quantState is the JSON that bitsandbytes stores beside a weight, as a tensor of bytes.
type quantState struct {
	Type  string `json:"quant_type"`
	Shape []int  `json:"shape"`
	Block int    `json:"blocksize"`

	// With double quantisation the scales, less an offset, are 8-bit codes in blocks of their own.
	NestedBlock  int      `json:"nested_blocksize"`
	NestedType   string   `json:"nested_dtype"`
	NestedOffset *float32 `json:"nested_offset"`
}

func (s quantState) nested() bool { return s.NestedOffset != nil }

// parseState returns a state that StoredNF4 can read. An error reads on from the weight's name.
func parseState(text []byte) (quantState, error) {
	var s quantState
	if err := json.Unmarshal(text, &s); err != nil {
		return s, fmt.Errorf("has a damaged quant_state (%w)", err)
	}
	switch {
	case s.Type != "nf4":
		return s, fmt.Errorf("has quant_type %.20q, and only nf4 is read", s.Type)
	case len(s.Shape) != 2 || min(s.Shape[0], s.Shape[1]) < 1 || max(s.Shape[0], s.Shape[1]) > maxExtent:
		return s, errors.New("has a quant_state whose shape is not a matrix's")
	case s.Block < nf4Block || s.Block > maxBlock || s.Block%nf4Block != 0:
		return s, fmt.Errorf("has blocks of %d weights, and only multiples of %d up to %d are read", s.Block, nf4Block, maxBlock)
	case !s.nested() && s.NestedBlock != 0, s.nested() && (s.NestedBlock < 1 || s.NestedBlock > maxBlock || s.NestedType != "float32"):
		return s, errors.New("has a quant_state without a valid nested_offset, nested_blocksize and nested_dtype")
	}
	return s, nil
}
