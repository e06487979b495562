package datafile

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"
)

// A scalarWriter appends a value as JSON. Its error names what the value is instead.
type scalarWriter func(dst []byte, value parquet.Value) ([]byte, error)

func writerOf(t parquet.Type, element *format.SchemaElement) scalarWriter {
	if _, half := element.LogicalType.Value.(*format.Float16Type); half { // which t does not tell
		return appendHalf
	}
	logical := t.LogicalType()
	if logical == nil {
		return appendPhysical
	}
	switch logical := logical.Value.(type) {
	case *format.JsonType:
		return appendEmbedded
	case *format.UUIDType:
		return appendUUID
	case *format.DecimalType:
		return func(dst []byte, value parquet.Value) ([]byte, error) { return appendDecimal(dst, value, logical.Scale) }
	case *format.DateType:
		return timeWriter(time.DateOnly, 24*time.Hour)
	case *format.TimeType:
		return timeWriter("15:04:05.999999999", logical.Unit.Value.Duration())
	case *format.TimestampType:
		if logical.IsAdjustedToUTC {
			return timeWriter(time.RFC3339Nano, logical.Unit.Value.Duration())
		}
		return timeWriter(localTime, logical.Unit.Value.Duration())
	case *format.IntType:
		if !logical.IsSigned {
			return appendUnsigned
		}
	}
	return appendPhysical
}

const localTime = "2006-01-02T15:04:05.999999999"

func appendPhysical(dst []byte, value parquet.Value) ([]byte, error) {
	switch value.Kind() {
	case parquet.Boolean:
		return strconv.AppendBool(dst, value.Boolean()), nil
	case parquet.Int32, parquet.Int64:
		return strconv.AppendInt(dst, integer(value), 10), nil
	case parquet.Int96: // Spark's timestamp: nanoseconds in a Julian day
		const julianEpoch = 2440588
		parts := value.Int96()
		moment := time.Unix((int64(parts[2])-julianEpoch)*24*60*60, int64(parts[1])<<32|int64(parts[0]))
		return strconv.AppendQuote(dst, moment.UTC().Format(localTime)), nil
	case parquet.Float:
		return appendFloat(dst, float64(value.Float()), 32)
	case parquet.Double:
		return appendFloat(dst, value.Double(), 64)
	}
	dst, err := jsontext.AppendQuote(dst, value.ByteArray())
	if err != nil {
		return dst, errors.New("bytes that are not UTF-8 text")
	}
	return dst, nil
}

func integer(value parquet.Value) int64 {
	if value.Kind() == parquet.Int32 {
		return int64(value.Int32())
	}
	return value.Int64()
}

func appendUnsigned(dst []byte, value parquet.Value) ([]byte, error) {
	if value.Kind() == parquet.Int32 {
		return strconv.AppendUint(dst, uint64(value.Uint32()), 10), nil
	}
	return strconv.AppendUint(dst, value.Uint64(), 10), nil
}

// appendFloat keeps 2.0 a float for Python. NaN is how pandas marks a missing number.
func appendFloat(dst []byte, number float64, bits int) ([]byte, error) {
	if math.IsNaN(number) {
		return append(dst, "null"...), nil
	}
	if math.IsInf(number, 0) {
		return dst, errors.New("an infinite number")
	}
	notation := byte('f')
	if size := math.Abs(number); size != 0 && size < 1e-4 || size >= 1e16 {
		notation = 'e'
	}
	start := len(dst)
	if dst = strconv.AppendFloat(dst, number, notation, -1, bits); !bytes.ContainsAny(dst[start:], ".e") {
		dst = append(dst, ".0"...)
	}
	return dst, nil
}

func appendHalf(dst []byte, value parquet.Value) ([]byte, error) {
	stored := value.ByteArray()
	sign, exponent, fraction := 1-2*float64(stored[1]>>7), int(stored[1]>>2&31), float64(stored[1]&3)*256+float64(stored[0])
	switch {
	case exponent == 31 && fraction > 0:
		return appendFloat(dst, math.NaN(), 64)
	case exponent == 31:
		return appendFloat(dst, math.Inf(1), 64)
	case exponent > 0:
		fraction += 1024
	}
	return appendFloat(dst, sign*math.Ldexp(fraction, max(exponent, 1)-25), 64)
}

func appendDecimal(dst []byte, value parquet.Value, scale int32) ([]byte, error) {
	const maxDigits = 100
	unscaled := new(big.Int)
	if kind := value.Kind(); kind == parquet.Int32 || kind == parquet.Int64 {
		unscaled.SetInt64(integer(value))
	} else if stored := value.ByteArray(); len(stored) > 0 {
		if unscaled.SetBytes(stored); stored[0] >= 0x80 { // two's complement
			unscaled.Sub(unscaled, new(big.Int).Lsh(big.NewInt(1), uint(8*len(stored))))
		}
	}
	if scale < 0 || scale > maxDigits || unscaled.BitLen() > 4*maxDigits {
		return dst, fmt.Errorf("a number of more than %d digits", maxDigits)
	}
	divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	return append(dst, new(big.Rat).SetFrac(unscaled, divisor).FloatString(int(scale))...), nil
}

// timeWriter writes a count of units since 1970 as text.
func timeWriter(layout string, unit time.Duration) scalarWriter {
	return func(dst []byte, value parquet.Value) ([]byte, error) {
		count := integer(value)
		moment := time.Unix(count*int64(unit/time.Second), 0)
		if perSecond := int64(time.Second / unit); perSecond > 0 {
			moment = time.Unix(count/perSecond, count%perSecond*int64(unit))
		}
		return strconv.AppendQuote(dst, moment.UTC().Format(layout)), nil
	}
}

func appendUUID(dst []byte, value parquet.Value) ([]byte, error) {
	id := value.ByteArray()
	return fmt.Appendf(dst, `"%x-%x-%x-%x-%x"`, id[:4], id[4:6], id[6:8], id[8:10], id[10:]), nil
}

func appendEmbedded(dst []byte, value parquet.Value) ([]byte, error) {
	embedded := jsontext.Value(value.ByteArray())
	var scanner valueScanner
	if scanner.end(embedded); scanner.depth > maxDepth || !embedded.IsValid() {
		return dst, fmt.Errorf("JSON that is not valid, or is nested deeper than the limit of %d levels", maxDepth)
	}
	return append(dst, embedded...), nil
}
