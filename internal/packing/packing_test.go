package packing

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"lockstep/internal/safetensors"
	"lockstep/kernels"
)

// expectedFile is written by testdata/generate.py.
const expectedFile = "testdata/expected.safetensors"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, path string) *safetensors.Set {
	t.Helper()
	files, err := safetensors.Open(path)
	check(t, err)
	t.Cleanup(func() { check(t, files.Close()) })
	return files
}

func floatsOf(t testing.TB, files *safetensors.Set, name string) []float32 {
	t.Helper()
	tensor, _ := files.Tensor(name)
	values := make([]float32, tensor.Len())
	check(t, tensor.Decode(values))
	return values
}

func bytesOf(t testing.TB, files *safetensors.Set, name string) []byte {
	t.Helper()
	tensor, _ := files.Tensor(name)
	data, err := tensor.Read(nil)
	check(t, err)
	return data
}

func assertEqual(t *testing.T, got, want []float32) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("got %d weights, want %d, and at least one", len(got), len(want))
	}
	for i := range want {
		if got[i] != want[i] {
			t.Fatalf("weight %d is %g, want %g", i, got[i], want[i])
		}
	}
}

func quantize(values []float32) (codes, scales []byte) {
	codes, scales = make([]byte, len(values)/2), make([]byte, len(values)/nf4Block*nf4ScaleBytes)
	QuantizeNF4(codes, scales, values)
	return codes, scales
}

func decode(f kernels.Format, codes, scales []byte) []float32 {
	values := make([]float32, 2*len(codes))
	Decode(values, f, codes, scales)
	return values
}

func randomWeights(count int) []float32 {
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func TestNF4MatchesBitsandbytes(t *testing.T) {
	files := open(t, expectedFile)
	values := floatsOf(t, files, "original.hard")
	codes, scales := quantize(values)
	for i, want := range bytesOf(t, files, "hard") {
		if codes[i] != want<<4|want>>4 {
			t.Errorf("block %d: %g have codes %d and %d, want %d and %d", 2*i/nf4Block, values[2*i:][:2], codes[i]&15, codes[i]>>4, want>>4, want&15)
		}
	}
	if want := bytesOf(t, files, "hard.absmax"); !bytes.Equal(scales, want) {
		t.Errorf("scales are %x, want %x", scales, want)
	}
	assertEqual(t, decode(kernels.NF4, codes, scales), floatsOf(t, files, "decoded.hard"))
}

func TestMXFP4MatchesTransformers(t *testing.T) {
	files := open(t, expectedFile)
	got := decode(kernels.MXFP4, bytesOf(t, files, "mxfp4"), bytesOf(t, files, "mxfp4.scales"))
	assertEqual(t, got, floatsOf(t, files, "decoded.mxfp4"))
}

// The input is long enough for several threads, and ends inside the last one's share.
func TestEveryWeightGetsItsNearestLevel(t *testing.T) {
	values := randomWeights((3*blocksPerThread + 5) * nf4Block)
	codes, scales := quantize(values)
	for i, got := range decode(kernels.NF4, codes, scales) {
		scale := scaleOf(kernels.NF4, scales, i/nf4Block)
		for _, level := range kernels.NF4.Levels() {
			if scale == 0 || math.Abs(float64(level*scale-values[i])) < math.Abs(float64(got-values[i]))-1e-6 {
				t.Fatalf("weight %d, %g, became %g and not %g", i, values[i], got, level*scale)
			}
		}
	}
}

func TestAWeightThatIsNotFiniteSpoilsItsBlockAlone(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		values := randomWeights(3 * nf4Block)
		values[nf4Block+9] = float32(bad)
		codes, scales := quantize(values)
		for i, got := range decode(kernels.NF4, codes, scales) {
			if finite := math.Abs(float64(got)) <= math.MaxFloat32; finite == (i/nf4Block == 1) {
				t.Fatalf("with %g in the second block, weight %d became %g", bad, i, got)
			}
		}
	}
}

func BenchmarkQuantizeNF4(b *testing.B) {
	values := randomWeights(1 << 21)
	codes, scales := quantize(values)
	for b.Loop() {
		QuantizeNF4(codes, scales, values)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(values)), "ns/weight")
}
