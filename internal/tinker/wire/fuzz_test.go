package wire

import (
	"bytes"
	"encoding/json"
	"testing"
)

// fuzzProto checks that whatever decodes can be written, and then reads back as the same bytes.
func fuzzProto(f *testing.F, name string) {
	kind := sdkMessages()[name]
	f.Add(stored(f, name))
	f.Add(kind.MarshalProto())
	f.Add([]byte{0x0a, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, encoded []byte) {
		first, second := emptyLike(kind), emptyLike(kind)
		if first.UnmarshalProto(encoded) != nil {
			return
		}
		expandAll(first)
		written := first.MarshalProto()
		check(t, second.UnmarshalProto(written))
		if again := second.MarshalProto(); !bytes.Equal(written, again) {
			t.Errorf("wrote %x, and then %x", written, again)
		}
	})
}

func FuzzForwardRequestProto(f *testing.F) { fuzzProto(f, "request") }
func FuzzForwardResultProto(f *testing.F)  { fuzzProto(f, "forward_result") }
func FuzzSampleResultProto(f *testing.F)   { fuzzProto(f, "sample_result") }

// expandAll panics if Dims lets a faulty tensor through.
func expandAll(decoded any) {
	request, is := decoded.(*ForwardRequest)
	if !is {
		return
	}
	for _, d := range request.Data {
		for _, tensor := range d.Inputs {
			if tensor == nil {
				continue
			}
			if rows, columns, err := tensor.Dims(); err == nil && rows*columns < 1<<16 && len(tensor.DenseFloats()) != rows*columns {
				panic("a tensor does not fill its size")
			}
		}
	}
}

// FuzzJSON gives each input to every message that has a decoder of its own.
func FuzzJSON(f *testing.F) {
	for _, m := range sdkMessages() {
		text, err := json.Marshal(m)
		check(f, err)
		f.Add(text)
	}
	f.Add([]byte(`{"prompt":{"chunks":[{"tokens":[1]}]},"sampling_params":{"seed":-1,"stop":["a"]},"target_prompt_logprobs":{"dtype":"int64","data":[1.0]}}`))
	f.Add([]byte(`{"adam_params":{"eps":null},"lora_config":{"seed":18446744073709551615}}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		for _, m := range []any{
			new(ForwardRequest), new(ForwardResult), new(SampleRequest), new(SampleResult), new(OptimStepRequest), new(CreateModelRequest),
		} {
			if json.Unmarshal(text, m) != nil {
				continue
			}
			expandAll(m)
			written, err := json.Marshal(m)
			check(t, err)
			check(t, json.Unmarshal(written, m))
		}
	})
}
