package model

import (
	"cmp"
	"fmt"
	"sync"

	"lockstep/internal/packing"
	"lockstep/internal/safetensors"
	"lockstep/kernels"
)

// storedMatrix is a matrix or vector in a checkpoint's files, seen with a row per output.
type storedMatrix struct {
	rows, cols int
	decoder
	whole bool // any piece costs as much to read as all of it

	format kernels.Format
	packed packedReader // unless the format is Plain
}

type decoder interface {
	// Decode sets dst, which is whole rows, to the exact values from index first on.
	Decode(dst []float32, first int) error
}

type packedReader interface {
	// Read is Decode for the codes and scales as they are.
	Read(codes, scales []byte, first int) error
}

// floats is a matrix that is stored as it is.
type floats struct{ tensor safetensors.Tensor }

func (f floats) Decode(dst []float32, first int) error {
	return inParallel(len(dst), 1<<18, func(start, count int) error {
		return f.tensor.Slice(first+start, count).Decode(dst[start:])
	})
}

// inParallel divides total into ranges of up to step, and does them on all cores.
func inParallel(total, step int, do func(start, count int) error) error {
	errs := make([]error, (total+step-1)/step)
	var workers sync.WaitGroup
	for i := range errs {
		workers.Go(func() { errs[i] = do(i*step, min(step, total-i*step)) })
	}
	workers.Wait()
	return cmp.Or(errs...)
}

// Read implements Source.
func (k *Checkpoint) Read(name string, rows, cols int, use func(firstRow int, bf16 []byte)) error {
	return k.eachPiece(name, rows, cols, func(m storedMatrix, first, count int) (err error) {
		if f, ok := m.decoder.(floats); ok && f.tensor.DType == safetensors.BF16 {
			k.piece, err = f.tensor.Slice(first, count).Read(k.piece)
		} else {
			k.exact, k.piece = resize(k.exact, count), resize(k.piece, 2*count)
			err = m.Decode(k.exact, first)
			narrow(k.piece, k.exact)
		}
		if err == nil {
			use(first/cols, k.piece)
		}
		return err
	})
}

// ReadPacked implements Source. What is not stored in NF4 is quantised from its exact values.
func (k *Checkpoint) ReadPacked(name string, f kernels.Format, rows, cols int, use func(firstRow int, codes, scales []byte)) error {
	return k.eachPiece(name, rows, cols, func(m storedMatrix, first, count int) (err error) {
		k.piece, k.scales = sizePacked(k.piece, k.scales, f, count)
		switch f {
		case m.format:
			err = m.packed.Read(k.piece, k.scales, first)
		case kernels.NF4:
			k.exact = resize(k.exact, count)
			err = m.Decode(k.exact, first)
			packing.QuantizeNF4(k.piece, k.scales, k.exact)
		default:
			err = fmt.Errorf("the checkpoint's tensor %q is not in %v", name, f)
		}
		if err == nil {
			use(first/cols, k.piece, k.scales)
		}
		return err
	})
}

// eachPiece calls read with ranges of values that are whole rows.
func (k *Checkpoint) eachPiece(name string, rows, cols int, read func(m storedMatrix, first, count int) error) error {
	m, ok := k.matrices[name]
	if !ok || m.rows != rows || m.cols != cols {
		return fmt.Errorf("the checkpoint has no tensor %q of %d×%d values", name, rows, cols)
	}
	step := rowsPerPiece(cols)
	if m.whole {
		step = rows
	}
	for row := 0; row < rows; row += step {
		if err := read(m, row*cols, min(step, rows-row)*cols); err != nil {
			return err
		}
	}
	return nil
}
