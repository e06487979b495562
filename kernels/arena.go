package kernels

// BufferAlign is the alignment, in bytes, of what Backend.Alloc and an Arena return.
const BufferAlign = 256

// Arena cuts one buffer into tensors. The zero Arena only counts bytes, so that the code that lays
// memory out also says how much of it is needed.
type Arena struct {
	buffer Buffer
	used   int
}

// NewArena returns an arena over b. Taking more than b holds panics.
func NewArena(b Buffer) *Arena { return &Arena{buffer: b} }

// Used returns the bytes taken so far.
func (a *Arena) Used() int { return a.used }

// Take returns the next size bytes.
func (a *Arena) Take(size int) Buffer {
	offset := a.used
	a.used += RoundUp(size, BufferAlign)
	if a.buffer.Addr == 0 {
		return Buffer{Size: size}
	}
	return a.buffer.Slice(offset, size)
}

// Tensor returns the next dense tensor, uninitialised.
func (a *Arena) Tensor(dtype DType, rows, cols int) Tensor {
	return View(a.Take(rows*cols*dtype.Size()), dtype, rows, cols)
}
