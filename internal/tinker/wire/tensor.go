package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
)

// Tensor is a row-major array of int64 if Ints is not nil, and otherwise of float32.
type Tensor struct {
	Floats []float32
	Ints   []int64
	Shape  []int64 // none means one dimension
	// With RowStarts it is a sparse matrix in CSR form: the values of row i are those from RowStarts[i] up
	// to RowStarts[i+1], in the columns that Columns gives. All other cells are zero.
	RowStarts, Columns []int64
}

func (t *Tensor) stored() int {
	if t.Ints != nil {
		return len(t.Ints)
	}
	return len(t.Floats)
}

// Bytes returns the memory that the tensor's lists take.
func (t *Tensor) Bytes() int {
	return 4*len(t.Floats) + 8*(len(t.Ints)+len(t.Shape)+len(t.RowStarts)+len(t.Columns))
}

// Dims checks that t is a well-formed vector or matrix, and returns its size. A vector has one column.
func (t *Tensor) Dims() (rows, columns int, err error) {
	if len(t.Shape) > 2 {
		return 0, 0, fmt.Errorf("it has %d dimensions, but only 1 or 2 are possible", len(t.Shape))
	}
	size := [2]int64{int64(t.stored()), 1}
	copy(size[:], t.Shape)
	if min(size[0], size[1]) < 0 || max(size[0], size[1]) > math.MaxInt32 {
		return 0, 0, fmt.Errorf("its shape %v is not possible", t.Shape)
	}
	rows, columns = int(size[0]), int(size[1])
	if t.RowStarts != nil {
		return rows, columns, t.checkSparse(rows, columns)
	}
	if rows*columns != t.stored() {
		return 0, 0, fmt.Errorf("it has %d values, which do not fill its shape %v", t.stored(), t.Shape)
	}
	return rows, columns, nil
}

func (t *Tensor) checkSparse(rows, columns int) error {
	if len(t.Shape) != 2 || len(t.RowStarts) != rows+1 || len(t.Columns) != t.stored() {
		return errors.New("a sparse tensor needs two dimensions, a start for each row and one more, and a column for each value")
	}
	for row := range rows {
		if t.RowStarts[row] > t.RowStarts[row+1] {
			return fmt.Errorf("its sparse row %d ends before it starts", row)
		}
	}
	if t.RowStarts[0] != 0 || t.RowStarts[rows] != int64(t.stored()) {
		return errors.New("its sparse rows do not cover its values")
	}
	for _, column := range t.Columns {
		if column < 0 || column >= int64(columns) {
			return fmt.Errorf("its sparse column %d is outside its shape %v", column, t.Shape)
		}
	}
	return nil
}

// DenseFloats returns every cell as a float32, perhaps in t's own memory. Check the size with Dims first.
func (t *Tensor) DenseFloats() []float32 {
	if t.Ints != nil {
		return expand(t, convert[float32](t.Ints))
	}
	return expand(t, t.Floats)
}

// DenseInts is DenseFloats for a tensor that has Ints.
func (t *Tensor) DenseInts() []int64 { return expand(t, t.Ints) }

func expand[T number](t *Tensor, values []T) []T {
	if t.RowStarts == nil {
		return values
	}
	rows, columns := t.Shape[0], t.Shape[1]
	dense := make([]T, rows*columns)
	for row := range rows {
		for i := t.RowStarts[row]; i < t.RowStarts[row+1]; i++ {
			dense[row*columns+t.Columns[i]] = values[i]
		}
	}
	return dense
}

type tensorJSON[Data any] struct {
	Data      Data    `json:"data"`
	DType     string  `json:"dtype"`
	Shape     []int64 `json:"shape,omitempty"`
	RowStarts []int64 `json:"sparse_crow_indices,omitzero"`
	Columns   []int64 `json:"sparse_col_indices,omitzero"`
}

// MarshalJSON implements json.Marshaler.
func (t *Tensor) MarshalJSON() ([]byte, error) {
	form := tensorJSON[any]{Floats(t.Floats), "float32", t.Shape, t.RowStarts, t.Columns}
	if t.Ints != nil {
		form.Data, form.DType = t.Ints, "int64"
	}
	return json.Marshal(form)
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Tensor) UnmarshalJSON(text []byte) error {
	var form tensorJSON[json.RawMessage]
	if err := json.Unmarshal(text, &form); err != nil {
		return err
	}
	*t = Tensor{Shape: form.Shape, RowStarts: form.RowStarts, Columns: form.Columns}
	switch {
	case form.Data == nil:
		return errors.New("a tensor has no data")
	case form.DType == "float32":
		return json.Unmarshal(form.Data, (*Floats)(&t.Floats))
	case form.DType == "int64":
		return t.unmarshalInts(form.Data)
	}
	return fmt.Errorf("a tensor's dtype is %.40q: it must be float32 or int64", form.DType)
}

// unmarshalInts also takes whole numbers written as 5.0, which Python makes of a list that mixes both kinds.
func (t *Tensor) unmarshalInts(list []byte) error {
	if json.Unmarshal(list, &t.Ints) == nil {
		t.Ints = orEmpty(t.Ints)
		return nil
	}
	t.Ints = []int64{}
	return eachElement(list, func(value float64) error {
		if value != math.Trunc(value) || math.Abs(value) > 1<<53 {
			return fmt.Errorf("an int64 tensor holds %v", value)
		}
		t.Ints = append(t.Ints, int64(value))
		return nil
	})
}
