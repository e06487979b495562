package kerneltest

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// rig is one run of one check: a back end, the memory taken from it and the source of inputs.
type rig struct {
	kernels.Backend
	dtype    kernels.DType // of activations
	rng      *rand.Rand
	regions  []region
	cleanups []func()
	results  []*mat.Dense // all that was compared with the oracle
}

func newRig(b kernels.Backend, name string) *rig {
	seed := fnv.New64a()
	_, _ = seed.Write([]byte(name)) // a hash cannot fail
	return &rig{Backend: b, dtype: b.Info().DType, rng: rand.New(rand.NewPCG(seed.Sum64(), 0))}
}

// failure unwinds a check at its first finding.
type failure struct{ error }

func fail(format string, args ...any) {
	panic(failure{fmt.Errorf(format, args...)})
}

func must(err error) {
	if err != nil {
		panic(failure{err})
	}
}

// run reports a back end's panic as an error too, so that the remaining checks still run.
func (r *rig) run(body func(*rig)) (err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case failure:
			err = cause.error
		default:
			err = fmt.Errorf("panic: %v", cause)
		}
		for _, cleanup := range r.cleanups {
			cleanup()
		}
	}()
	body(r)
	must(r.Sync())
	for _, region := range r.regions {
		r.requireIntact(region)
	}
	return nil
}

func (r *rig) alloc(size int) kernels.Buffer {
	buffer, err := r.Alloc(size)
	must(err)
	r.cleanups = append(r.cleanups, func() { r.Free(buffer) })
	return buffer
}

// random returns normal values that dtype holds exactly.
func (r *rig) random(dtype kernels.DType, rows, cols int, deviation float64) *mat.Dense {
	values := make([]float64, rows*cols)
	for i := range values {
		values[i] = round(dtype, deviation*r.rng.NormFloat64())
	}
	return mat.NewDense(rows, cols, values)
}

// activations returns standard normal values of the activation type.
func (r *rig) activations(rows, cols int) *mat.Dense {
	return r.random(r.dtype, rows, cols, 1)
}

// normWeight returns one row of F32 values around 1.
func (r *rig) normWeight(cols int) *mat.Dense {
	return mapped(r.random(kernels.F32, 1, cols, 0.25), func(x float64) float64 {
		return round(kernels.F32, 1+x)
	})
}

func round(dtype kernels.DType, x float64) float64 {
	if dtype == kernels.BF16 {
		return float64(kernels.FromBF16(kernels.ToBF16(float32(x))))
	}
	return float64(float32(x))
}

func rounded(dtype kernels.DType, m *mat.Dense) *mat.Dense {
	return mapped(m, func(x float64) float64 { return round(dtype, x) })
}
