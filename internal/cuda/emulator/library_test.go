package emulator

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"lockstep/kernels"
)

// rounded returns x with the given number of significant bits.
func rounded(x float64, bits uint) float64 {
	result, _ := new(big.Float).SetPrec(bits).SetFloat64(x).Float64()
	return result
}

func bf16(x float64) float64 { return rounded(x, 8) }

func f16(x float64) float64 {
	if math.Abs(x) < 0x1p-14 {
		return math.RoundToEven(x*0x1p24) / 0x1p24
	}
	return rounded(x, 11)
}

func runLibrary(t *testing.T, kernel string, tolerance float64, want func(x float64) []float64) {
	library := fixture(t, "library")
	useImages(t, library)
	random := rand.New(rand.NewPCG(1, 1))
	inputs := make([]float32, 256)
	for i := range inputs {
		inputs[i] = float32(math.Ldexp(random.NormFloat64(), 4-i%12))
	}
	results := len(inputs) * len(want(1))
	c := open(t, library)
	p := params{out: c.alloc(results), in: c.upload(kernels.Bytes(inputs)), number: int32(len(inputs))}
	check(t, c.launch(c.kernel(kernel, len(inputs), 0), 1, p))
	out := download[float32](c, p.out, results)
	for i, x := range inputs {
		for result, want := range want(float64(x)) {
			got := float64(out[result*len(inputs)+i])
			if !(math.Abs(got-want) <= tolerance*math.Abs(want)) {
				t.Fatalf("result %d for %g is %g, want %g", result, x, got, want)
			}
		}
	}
}

// NVIDIA documents errors of up to 4 units in the last place for these.
func TestNVIDIAsMathLibraryAgreesWithGos(t *testing.T) {
	runLibrary(t, "functions", 4*0x1p-23, func(x float64) []float64 {
		size := math.Abs(x)
		return []float64{
			math.Exp(x), math.Log(size), math.Tanh(x), math.Sin(x * 65536), math.Erf(x), math.Pow(size, 1.5),
			math.Mod(x, 0.75), math.Round(x), math.Atan(x), 1 / math.Sqrt(size), math.Exp(x),
			float64(int64(x*0x1p40) / 1000003 % 1009),
		}
	})
}

func TestHalvesRoundCorrectly(t *testing.T) {
	runLibrary(t, "halves", 0, func(x float64) []float64 {
		low := bf16(x)
		return []float64{
			low, bf16(3*low + 3), bf16(low - 3), max(low, 3), math.Abs(low), float64(truth(low > 3)),
			f16(x), f16(f16(x) * f16(x)),
		}
	})
}
