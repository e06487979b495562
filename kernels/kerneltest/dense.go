package kerneltest

import "gonum.org/v1/gonum/mat"

func shapeOf(m mat.Matrix) shape {
	rows, cols := m.Dims()
	return shape{rows, cols}
}

func zerosLike(m mat.Matrix) *mat.Dense {
	rows, cols := m.Dims()
	return mat.NewDense(rows, cols, nil)
}

// rowsOf returns a view of count rows of m.
func rowsOf(m *mat.Dense, first, count int) *mat.Dense {
	return m.Slice(first, first+count, 0, shapeOf(m).cols).(*mat.Dense)
}

// colsOf returns a view of count columns of m.
func colsOf(m *mat.Dense, first, count int) *mat.Dense {
	return m.Slice(0, shapeOf(m).rows, first, first+count).(*mat.Dense)
}

func mapped(m *mat.Dense, f func(float64) float64) *mat.Dense {
	result := mat.DenseCopyOf(m)
	values := result.RawMatrix().Data
	for i, x := range values {
		values[i] = f(x)
	}
	return result
}

// sideBySide joins matrices that have the same rows.
func sideBySide(parts ...*mat.Dense) *mat.Dense {
	joined := parts[0]
	for _, part := range parts[1:] {
		var wider mat.Dense
		wider.Augment(joined, part)
		joined = &wider
	}
	return joined
}

// gathered returns the listed rows of m.
func gathered[T int | int32](m *mat.Dense, rows []T) *mat.Dense {
	result := mat.NewDense(len(rows), shapeOf(m).cols, nil)
	for i, row := range rows {
		result.SetRow(i, m.RawRowView(int(row)))
	}
	return result
}

// column returns a matrix with one value per row.
func column[T int | int32 | float64](values []T) *mat.Dense {
	result := mat.NewDense(len(values), 1, nil)
	for i, x := range values {
		result.Set(i, 0, float64(x))
	}
	return result
}
