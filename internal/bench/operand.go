package bench

import (
	"slices"

	"lockstep/kernels"
)

// period is a prime, so that a pattern's rows differ at any width.
const period = 10007

// pattern is a matrix of random bf16 values that repeat, so that the host needs no copy of it.
type pattern struct {
	values []float32
	cols   int
}

func (s *session) pattern(cols int, deviation float64) pattern {
	values := make([]float32, period)
	for i := range values {
		values[i] = kernels.FromBF16(kernels.ToBF16(float32(deviation * s.rng.NormFloat64())))
	}
	return pattern{values, cols}
}

// walk returns count elements, from the one at index first, in steps of stride.
func (p pattern) walk(first, stride, count int) []float64 {
	values := make([]float64, count)
	for i := range values {
		values[i] = float64(p.values[(first+i*stride)%period])
	}
	return values
}

func (p pattern) row(i int) []float64 { return p.walk(i*p.cols, 1, p.cols) }

func (p pattern) column(j, rows int) []float64 { return p.walk(j, p.cols, rows) }

// fromRow returns p without its first rows.
func (p pattern) fromRow(first int) pattern {
	return pattern{rotated(p.values, first*p.cols%period), p.cols}
}

func rotated[T any](values []T, first int) []T { return slices.Concat(values[first:], values[:first]) }

// bytes returns the first rows of p, dense.
func (p pattern) bytes(dtype kernels.DType, rows int) []byte {
	once := kernels.Bytes(p.values)
	if dtype == kernels.BF16 {
		rounded := make([]uint16, period)
		for i, x := range p.values {
			rounded[i] = kernels.ToBF16(x)
		}
		once = kernels.Bytes(rounded)
	}
	return repeated(once, rows*p.cols*dtype.Size())
}

func repeated(once []byte, size int) []byte {
	data := make([]byte, size)
	for done := 0; done < len(data); {
		done += copy(data[done:], once)
	}
	return data
}

// alloc returns a buffer without an address once the session has failed.
func (s *session) alloc(size int) kernels.Buffer {
	if s.ok() {
		buffer, err := s.device.Alloc(size)
		if s.note(err); err == nil {
			s.cleanups = append(s.cleanups, func() { s.device.Free(buffer) })
			return buffer
		}
	}
	return kernels.Buffer{Size: size}
}

func (s *session) tensor(dtype kernels.DType, rows, cols int) kernels.Tensor {
	return kernels.View(s.alloc(rows*cols*dtype.Size()), dtype, rows, cols)
}

func (s *session) upload(dtype kernels.DType, rows, cols int, data []byte) kernels.Tensor {
	t := s.tensor(dtype, rows, cols)
	if s.ok() {
		s.device.Upload(t.Buffer(), data)
	}
	return t
}

// activations returns standard normal values, on the host and on the device.
func (s *session) activations(rows, cols int) (pattern, kernels.Tensor) {
	p := s.pattern(cols, 1)
	return p, s.upload(s.dtype, rows, cols, p.bytes(s.dtype, rows))
}

func (s *session) plan(l kernels.Limits) kernels.Plan {
	plan, err := s.device.NewPlan(l)
	if s.note(err); err == nil {
		s.cleanups = append(s.cleanups, plan.Free)
	}
	return plan
}

// read returns a tensor's elements, row by row.
func (s *session) read(t kernels.Tensor) []float64 {
	size := t.Buffer().Size / t.DType.Size()
	wide := make([]float32, size)
	switch t.DType {
	case kernels.BF16:
		download(s, wide, t, kernels.FromBF16)
	case kernels.I32:
		download(s, wide, t, func(x int32) float32 { return float32(x) })
	case kernels.F32:
		s.note(s.device.Download(kernels.Bytes(wide), t.Buffer()))
	}
	values := make([]float64, t.Rows*t.Cols)
	for i := range values {
		values[i] = float64(wide[i/t.Cols*t.Stride+i%t.Cols])
	}
	return values
}

func download[T kernels.Element](s *session, dst []float32, t kernels.Tensor, widen func(T) float32) {
	stored := make([]T, len(dst))
	s.note(s.device.Download(kernels.Bytes(stored), t.Buffer()))
	for i, x := range stored {
		dst[i] = widen(x)
	}
}

// segment returns the tokens from pos on of a sequence whose pages start at firstPage.
func segment(pos, tokens, firstPage int) kernels.Segment {
	pages := make([]int32, kernels.PagesFor(pos+tokens))
	for i := range pages {
		pages[i] = int32(firstPage + i)
	}
	return kernels.Segment{Parent: kernels.None, Pos: pos, Adapter: kernels.None, Tokens: make([]int32, tokens), Pages: pages}
}

func bytesOf(tensors ...kernels.Tensor) int {
	bytes := 0
	for _, t := range tensors {
		bytes += t.Buffer().Size
	}
	return bytes
}
