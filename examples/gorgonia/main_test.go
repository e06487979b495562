//go:build gorgonia

package main

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/cu"

	"lockstep/kernels"
)

// The largest relative error of rounding to bf16, and a bound on that of these short fp32 sums.
const (
	bf16Error = 0x1p-8
	sumError  = 0x1p-15
)

// expected is a float64 value before its last rounding, with what earlier roundings may have added.
type expected struct{ value, slack float64 }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func widen(bits []uint16) []float64 {
	values := make([]float64, len(bits))
	for i := range bits {
		values[i] = float64(kernels.FromBF16(bits[i]))
	}
	return values
}

// dot returns the sum of the products, and of their magnitudes.
func dot(a, b []float64) (sum, size float64) {
	for i := range a {
		sum += a[i] * b[i]
		size += math.Abs(a[i] * b[i])
	}
	return sum, size
}

func wantLinear(in inputs, scale float64) []expected {
	weight, adapter := widen(in.weight), widen(in.adapter)
	var want []expected
	for x := range slices.Chunk(widen(in.x), hidden) {
		first := 0
		for part, width := range partWidths() {
			a := adapter[in.offsets[part]:]
			b := a[rank*hidden:]
			for n := range width {
				sum, size := dot(x, weight[(first+n)*hidden:])
				slack := sumError * size
				for r := range rank {
					u, uSize := dot(x, a[r*hidden:])
					factor := scale * b[r*width+n]
					sum += factor * u
					slack += math.Abs(factor) * (bf16Error*math.Abs(u) + sumError*uSize)
				}
				want = append(want, expected{sum, slack})
			}
			first += width
		}
	}
	return want
}

func wantRotated(qkv []float64) []expected {
	const half = headDim / 2
	want := make([]expected, len(qkv))
	for i, value := range qkv {
		position, column := i/qkvWidth, i%qkvWidth
		if column >= queryWidth+kvWidth {
			want[i] = expected{value: value}
			continue
		}
		sin, cos := math.Sincos(float64(position) / math.Pow(ropeBase, float64(column%half)/half))
		partner := qkv[i^half]
		if column%headDim < half {
			partner = -partner
		}
		want[i] = expected{value*cos + partner*sin, sumError * (math.Abs(value) + math.Abs(partner))}
	}
	return want
}

// wantAttended lets each token see as far as `ahead` tokens past itself.
func wantAttended(qkv []float64, ahead int) []expected {
	var want []expected
	for position := range tokens {
		for head := range queryHeads {
			query := qkv[position*qkvWidth+head*headDim:][:headDim]
			keys := qkv[queryWidth+head/(queryHeads/kvHeads)*headDim:]
			want = append(want, wantHead(query, keys, keys[kvWidth:], min(position+1+ahead, tokens))...)
		}
	}
	return want
}

// wantHead allows for probabilities that are rounded to bf16, in the weighted sum and in its divisor.
func wantHead(query, keys, values []float64, count int) []expected {
	weights := make([]float64, count)
	total := 0.0
	for key := range weights {
		score, _ := dot(query, keys[key*qkvWidth:])
		weights[key] = math.Exp(score / math.Sqrt(headDim))
		total += weights[key]
	}
	want := make([]expected, headDim)
	for i := range want {
		for key, weight := range weights {
			term := weight / total * values[key*qkvWidth+i]
			want[i].value += term
			want[i].slack += 2 * bf16Error * math.Abs(term)
		}
	}
	return want
}

// worstError returns the largest error as a share of its bound, or NaN.
func worstError(got []uint16, want []expected) float64 {
	worst := 0.0
	for i, value := range widen(got) {
		if difference := math.Abs(value - want[i].value); difference != 0 {
			worst = max(worst, difference/(want[i].slack+bf16Error*(math.Abs(want[i].value)+want[i].slack)))
		}
	}
	return worst
}

func TestOpsOnCuBuffersMatchFloat64(t *testing.T) {
	d, err := openDevice(0)
	check(t, err)
	t.Log(d.ops.Info().Name)
	in := randomInputs()
	out, err := attend(d, in)
	check(t, errors.Join(err, d.close()))

	for name, worst := range map[string]float64{
		"Linear":    worstError(out.qkv, wantLinear(in, loraScale)),
		"RopeStore": worstError(out.rotated, wantRotated(widen(out.qkv))),
		"Attention": worstError(out.attended, wantAttended(widen(out.rotated), 0)),
	} {
		t.Logf("%s: the largest error is %.2f of its bound", name, worst)
		if !(worst <= 1) {
			t.Errorf("%s differs from float64", name)
		}
	}
	for name, worst := range map[string]float64{
		"an adapter that is a tenth too weak": worstError(out.qkv, wantLinear(in, 0.9*loraScale)),
		"a mask that is off by one":           worstError(out.attended, wantAttended(widen(out.rotated), 1)),
	} {
		if worst < 10 {
			t.Errorf("%s is only %.2f of the bound away", name, worst)
		}
	}
}

func TestStandInRefusesCallsThatItLacks(t *testing.T) {
	d, err := openDevice(0)
	check(t, err)
	if _, err := cu.MakeEvent(cu.DefaultEvent); err == nil || !strings.Contains(err.Error(), cu.NotSupported.Error()) {
		t.Errorf("got %v, want %v", err, cu.NotSupported)
	}
	check(t, d.close())
}

func TestStandInShowsMissingWaits(t *testing.T) {
	d, err := openDevice(0)
	check(t, err)
	src := d.upload(kernels.F32, 1, kernels.Bytes(slices.Repeat([]float32{3}, kernels.Align)))
	dst := d.tensor(kernels.BF16, 1, kernels.Align)
	check(t, errors.Join(d.err, cu.Synchronize()))
	first := func() float32 {
		values, err := download(dst)
		check(t, err)
		return kernels.FromBF16(values[0])
	}

	d.ops.Convert(dst, src)
	if got := first(); !math.IsNaN(float64(got)) {
		t.Errorf("a download that did not wait for the op got %v", got)
	}
	check(t, cu.Synchronize())
	if got := first(); got != 3 {
		t.Errorf("after the wait: got %v, want 3", got)
	}

	d.ops.Convert(dst, d.upload(kernels.F32, 1, kernels.Bytes(make([]float32, kernels.Align))))
	if err := d.ops.Sync(); err == nil || !strings.Contains(err.Error(), "uninitialised read") {
		t.Errorf("an op that did not wait for its upload: got %v", err)
	}
	if err := d.close(); !errors.Is(err, cu.LaunchFailed) {
		t.Errorf("cu did not see the context's failure: got %v", err)
	}
}
