package wire

import (
	"encoding/json"
	"fmt"
	"math"
	"strconv"
)

// Floats is a list of float32. In JSON each has the digits of its float64, because Python reads it as one.
// NaN, which stands for no value, is null, and an infinity is the nearest finite value.
type Floats []float32

// MarshalJSON implements json.Marshaler.
func (f Floats) MarshalJSON() ([]byte, error) {
	text := append(make([]byte, 0, 2+20*len(f)), '[')
	for i, value := range f {
		if i > 0 {
			text = append(text, ',')
		}
		text = appendFloat(text, value)
	}
	return append(text, ']'), nil
}

func appendFloat(text []byte, value float32) []byte {
	wide := float64(min(max(value, -math.MaxFloat32), math.MaxFloat32))
	switch {
	case math.IsNaN(wide):
		return append(text, "null"...)
	case wide == math.Trunc(wide) && math.Abs(wide) < 1e15:
		return strconv.AppendFloat(text, wide, 'f', 1, 64) // without a point it would be an int, and -0 would be 0
	}
	return strconv.AppendFloat(text, wide, 'g', -1, 64)
}

// UnmarshalJSON implements json.Unmarshaler.
func (f *Floats) UnmarshalJSON(text []byte) error {
	var values []nullableFloat
	if err := json.Unmarshal(text, &values); err != nil {
		return err
	}
	*f = convert[float32](values)
	return nil
}

type nullableFloat float32

func (f *nullableFloat) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		*f = nullableFloat(math.NaN())
		return nil
	}
	wide, err := strconv.ParseFloat(string(text), 64)
	if err != nil || math.Abs(wide) > math.MaxFloat32 {
		return fmt.Errorf("%.40s is not a number that fits a float32", text)
	}
	*f = nullableFloat(wide)
	return nil
}

type number interface{ ~int32 | ~int64 | ~float32 }

// convert returns values as another type. Nil stays nil.
func convert[To, From number](values []From) []To {
	if values == nil {
		return nil
	}
	converted := make([]To, len(values))
	for i, value := range values {
		converted[i] = To(value)
	}
	return converted
}
