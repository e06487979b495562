package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

type protoMessage interface {
	MarshalProto() []byte
	UnmarshalProto([]byte) error
}

// sdkMessages returns what testdata/generate.py wrote, by the name of its file.
func sdkMessages() map[string]protoMessage {
	return map[string]protoMessage{
		"request": &ForwardRequest{
			Turn: Turn{"s:train:0", 300}, Loss: DRO, LossConfig: map[string]float64{Beta: 0.25}, ForwardOnly: true,
			Data: []Datum{{Input: ModelInput{5, 70000}, Inputs: map[string]*Tensor{
				TargetTokens: {Ints: []int64{1, 2, 3, 4}, Shape: []int64{2, 2}},
				Weights:      {Floats: []float32{0.1}, Shape: []int64{2, 2}, RowStarts: []int64{0, 0, 1}, Columns: []int64{1}},
			}}},
		},
		"forward_result": &ForwardResult{Metrics: map[string]float64{MetricLoss: 1.5}, Logprobs: []*Tensor{
			{Floats: []float32{-1, -2}, Shape: []int64{2}},
			{Floats: []float32{-3}, Shape: []int64{1}},
			{Floats: []float32{-4, -5}, Shape: []int64{1, 2}},
		}},
		"sample_result": &SampleResult{
			Sequences: []Sequence{
				{StopReason: Stopped, Tokens: []int32{7}, Logprobs: Floats{-0.1}},
				{StopReason: Truncated, Tokens: []int32{8}, Logprobs: Floats{-4}},
			},
			PromptLogprobs: Floats{-1, -2}, PromptTop: Top{nil, {{9, -0.5}}}, CachedTokens: 1,
			TargetLogprobs: &Tensor{Floats: []float32{-3}, Shape: []int64{1, 1}},
		},
	}
}

func stored(t testing.TB, name string) []byte {
	t.Helper()
	encoded, err := os.ReadFile("testdata/" + name + ".pb")
	check(t, err)
	return encoded
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t testing.TB, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func emptyLike(m protoMessage) protoMessage {
	return reflect.New(reflect.TypeOf(m).Elem()).Interface().(protoMessage)
}

func TestProtobufOfTheSDKAndOurOwnReadAlike(t *testing.T) {
	for name, want := range sdkMessages() {
		for _, encoded := range [][]byte{stored(t, name), want.MarshalProto()} {
			got := emptyLike(want)
			check(t, got.UnmarshalProto(encoded))
			same(t, got, want)
		}
	}
}

func TestJSONRoundTrip(t *testing.T) {
	for _, want := range sdkMessages() {
		if sample, is := want.(*SampleResult); is {
			sample.TargetLogprobs = nil
		}
		text, err := json.Marshal(want)
		check(t, err)
		got := emptyLike(want)
		check(t, json.Unmarshal(text, got))
		same(t, got, want)
	}
}

func TestFloatsAreExactAsFloat64(t *testing.T) {
	values := Floats{0.1, -3, 1e-45, math.MaxFloat32, float32(math.Copysign(0, -1))}
	text, err := json.Marshal(values)
	check(t, err)
	var wide []float64
	check(t, json.Unmarshal(text, &wide))
	for i, value := range values {
		same(t, math.Float64bits(wide[i]), math.Float64bits(float64(value)))
	}
	text, err = json.Marshal(Floats{float32(math.NaN()), -2, float32(math.Inf(-1))})
	check(t, err)
	same(t, string(text), "[null,-2.0,-3.4028234663852886e+38]")
}

func TestOmittedAndNullFieldsGetDefaults(t *testing.T) {
	var step OptimStepRequest
	check(t, json.Unmarshal([]byte(`{"seq_id":null,"adam_params":{"beta1":0,"eps":null}}`), &step))
	same(t, *step.Adam, AdamParams{LearningRate: 1e-4, Beta2: 0.95, Eps: 1e-12})

	var sample SampleRequest
	check(t, json.Unmarshal([]byte(`{"prompt":{"chunks":[{"tokens":[1]},{"tokens":[]},{"type":"encoded_text","tokens":[2]}]},
		"seq_id":1000000000000000001,"prompt_logprobs":null,"sampling_params":{"seed":-1,"stop":null},"new":1}`), &sample))
	same(t, sample, SampleRequest{
		Prompt: ModelInput{1, 2}, SeqID: new(int64(1e18 + 1)), Params: SamplingParams{Seed: new(Seed(math.MaxUint64))},
	})
}

func TestStopHasFourForms(t *testing.T) {
	for text, want := range map[string]Stop{
		`"a"`: {Strings: []string{"a"}}, `["a","b"]`: {Strings: []string{"a", "b"}}, `[3]`: {Tokens: []int32{3}}, `[]`: {Tokens: []int32{}},
	} {
		var got Stop
		check(t, json.Unmarshal([]byte(text), &got))
		same(t, got, want)
	}
	if json.Unmarshal([]byte(`["a",3]`), new(Stop)) == nil {
		t.Error("a mixed list was accepted")
	}
}

func TestImagesAreRefusedWithTheTurnKnown(t *testing.T) {
	for _, chunk := range []string{`{"type":"image","data":"AA=="}`, `{"data":"AA==","format":"png"}`, `{"type":"dmel","tokens":[1]}`} {
		if err := json.Unmarshal([]byte(`{"chunks":[`+chunk+`]}`), new(ModelInput)); !errors.Is(err, ErrNotText) {
			t.Errorf("%s: got %v", chunk, err)
		}
	}
	for _, kind := range []message{message{}.bytes(2, nil), message{}.bytes(4, nil), message{}.bytes(9, nil)} {
		var r ForwardRequest
		err := r.UnmarshalProto(message{}.text(1, "m").varint(2, 7).bytes(3, message{}.bytes(1, kind)))
		same(t, errors.Is(err, ErrNotText), true)
		same(t, r.Turn, Turn{"m", 7})
	}
}

func TestSparseTensorsExpand(t *testing.T) {
	var tensor Tensor
	check(t, json.Unmarshal([]byte(`{"dtype":"int64","data":[7,8.0],"shape":[3,2],"sparse_crow_indices":[0,1,1,2],"sparse_col_indices":[1,0]}`), &tensor))
	rows, columns, err := tensor.Dims()
	check(t, err)
	same(t, []int{rows, columns}, []int{3, 2})
	same(t, tensor.DenseInts(), []int64{0, 7, 0, 0, 8, 0})
	same(t, tensor.DenseFloats(), []float32{0, 7, 0, 0, 8, 0})
}

func TestNarrowTypesWiden(t *testing.T) {
	floats, err := readTensor(message{}.bytes(1, []byte{0xc0, 0xbf}).varint(3, dtypeBFloat16))
	check(t, err)
	same(t, floats.Floats, []float32{-1.5})
	ints, err := readTensor(message{}.bytes(1, littleEndian([]int32{-2})).varint(3, dtypeInt32))
	check(t, err)
	same(t, ints.Ints, []int64{-2})
}

func TestMalformedTensorsHaveNoSize(t *testing.T) {
	one := []float32{1}
	for name, tensor := range map[string]Tensor{
		"too few values":   {Floats: one, Shape: []int64{2}},
		"three dimensions": {Floats: one, Shape: []int64{1, 1, 1}},
		"negative":         {Floats: one, Shape: []int64{-1, -1}},
		"overflow":         {Shape: []int64{1 << 32, 1 << 32}},
		"sparse vector":    {Floats: one, RowStarts: []int64{0, 1}, Columns: []int64{0}},
		"column outside":   {Floats: one, Shape: []int64{1, 2}, RowStarts: []int64{0, 1}, Columns: []int64{2}},
		"rows go back":     {Floats: one, Shape: []int64{2, 2}, RowStarts: []int64{0, 5, 1}, Columns: []int64{0}},
		"rows start late":  {Floats: one, Shape: []int64{1, 2}, RowStarts: []int64{1, 1}, Columns: []int64{0}},
	} {
		if _, _, err := tensor.Dims(); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestDecodingAllocatesInProportion(t *testing.T) {
	const count = 1 << 18
	manyData := bytes.Repeat(message{}.bytes(3, nil), count)
	manySequences := bytes.Repeat(message{}.bytes(1, nil), count)
	manyOutputs := message{}.bytes(2, marshalRecord(slices.Repeat([]*Tensor{{}}, count)))
	manyObjects := []byte(`{"forward_input":{"data":[` + strings.Repeat("{},", count) + `{}]}}`)
	for name, decode := range map[string]func() error{
		"data":      func() error { return new(ForwardRequest).UnmarshalProto(manyData) },
		"sequences": func() error { return new(SampleResult).UnmarshalProto(manySequences) },
		"outputs":   func() error { return new(ForwardResult).UnmarshalProto(manyOutputs) },
		"objects":   func() error { return json.Unmarshal(manyObjects, new(ForwardRequest)) },
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := decode()
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, errTooMuchData) || allocated > 8<<20 {
			t.Errorf("%s: %d bytes were allocated, and the error is %v", name, allocated, err)
		}
	}
}

func TestADatumHasFewInputs(t *testing.T) {
	sent := ForwardRequest{Data: []Datum{{Inputs: map[string]*Tensor{}}}}
	for count := 1; count <= maxInputs+1; count++ {
		sent.Data[0].Inputs[strings.Repeat("x", count)] = new(Tensor)
		text, err := json.Marshal(sent)
		check(t, err)
		var got ForwardRequest
		same(t, errors.Is(json.Unmarshal(text, &got), errTooManyInputs), count > maxInputs)
		same(t, errors.Is(got.UnmarshalProto(sent.MarshalProto()), errTooManyInputs), count > maxInputs)
	}
}
