package ptx

import (
	"strconv"
	"strings"
)

type class int

const (
	predicate class = iota
	unsigned        // untyped bits too
	signed
	float
	half // 16-bit floats, alone or in pairs, which C++ holds as their bits
)

type dataType struct {
	class  class
	bits   int
	format string // of a half: "f16" or "bf16"
}

var (
	pred = dataType{class: predicate, bits: 1}
	u32  = dataType{class: unsigned, bits: 32}
	u64  = dataType{class: unsigned, bits: 64}
	f32  = dataType{class: float, bits: 32}
	f64  = dataType{class: float, bits: 64}
)

func typeNamed(name string) (dataType, bool) {
	switch name {
	case "pred":
		return pred, true
	case "f32":
		return f32, true
	case "f64":
		return f64, true
	case "f16", "bf16":
		return dataType{class: half, bits: 16, format: name}, true
	case "f16x2", "bf16x2":
		return dataType{class: half, bits: 32, format: strings.TrimSuffix(name, "x2")}, true
	case "b8", "b16", "b32", "b64", "u8", "u16", "u32", "u64", "s8", "s16", "s32", "s64":
		bits, _ := strconv.Atoi(name[1:])
		if name[0] == 's' {
			return dataType{class: signed, bits: bits}, true
		}
		return dataType{class: unsigned, bits: bits}, true
	}
	return dataType{}, false
}

// String returns the C++ type.
func (t dataType) String() string {
	switch t.class {
	case predicate:
		return "bool"
	case signed:
		return "s" + strconv.Itoa(t.bits)
	case float:
		return "f" + strconv.Itoa(t.bits)
	default:
		return "u" + strconv.Itoa(t.bits)
	}
}

func (t dataType) size() int { return t.bits / 8 }

func (t dataType) isInteger() bool { return t.class == unsigned || t.class == signed }

func (t dataType) doubled() dataType { return dataType{class: t.class, bits: 2 * t.bits} }

// raw returns the unsigned type of the same width.
func (t dataType) raw() dataType { return dataType{class: unsigned, bits: t.bits} }

// reinterpret returns the C++ expression that has the bits of value, which is of type from, in type to.
// Integers are cut short or extended by their own sign.
func reinterpret(value string, from, to dataType) string {
	switch {
	case from == to:
		return value
	case from.class == float:
		return reinterpret(call("bits_of", value), from.raw(), to)
	case to.class == float:
		return call("as_"+to.String(), value)
	default:
		return call(to.String(), value)
	}
}

func call(function string, arguments ...string) string {
	return function + "(" + strings.Join(arguments, ", ") + ")"
}

// builtin names the compiler's version of a libm function for a float type.
func builtin(name string, t dataType) string {
	if t == f32 {
		name += "f"
	}
	return "__builtin_" + name
}
