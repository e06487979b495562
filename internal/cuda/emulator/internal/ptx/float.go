package ptx

import (
	"fmt"
	"strings"
)

// floating translates arithmetic on floats. Approximate instructions get libm's result.
func (s *step) floating(t dataType) {
	if s.name == "testp" {
		s.classify(t)
		return
	}
	s.take("approx", "full")
	nanWins := (s.name == "min" || s.name == "max") && s.has("NaN")
	rounding := s.takeRounding()
	flush := s.takeFlush(t)
	limit := s.takeLimit()
	s.require(rounding == "" || t == f32)
	var results []string
	for part := range t.parts() {
		get := func(i int) string { return flush(s.getFloat(i, t, part)) }
		value := s.floatResult(t.working(), get, rounding)
		if nanWins {
			value = fmt.Sprintf("(__builtin_isunordered(%s, %s) ? %s : %s)", get(1), get(2), unwritten(t.working()), value)
		}
		results = append(results, flush(limit(value)))
	}
	s.setFloats(t, results)
}

// parts returns the number of values in a register of this type.
func (t dataType) parts() int {
	if t.class == half {
		return t.bits / 16
	}
	return 1
}

// working returns the type in which to compute. A double holds the exact product of two halves.
func (t dataType) working() dataType {
	if t.class == half {
		return f64
	}
	return t
}

func (s *step) getFloat(i int, t dataType, part int) string {
	if t.class != half {
		return s.get(i, t)
	}
	return fmt.Sprintf("f64(from_%s(%s >> %d))", t.format, s.get(i, t), 16*part)
}

// setFloats rounds and packs the values of one register, lowest first.
func (s *step) setFloats(t dataType, values []string) {
	if t.class == half {
		for part, value := range values {
			values[part] = fmt.Sprintf("u32(to_%s(%s)) << %d", t.format, value, 16*part)
		}
	}
	s.set(t, strings.Join(values, " | "))
}

// takeRounding returns the C++ name of a directed rounding, or "" for the nearest.
func (s *step) takeRounding() string {
	return map[string]string{"rz": "kTowardZero", "rm": "kDown", "rp": "kUp"}[s.take("rn", "rz", "rm", "rp")]
}

func unchanged(value string) string { return value }

// takeFlush handles .ftz. On other types it is part of an approximate instruction's name, or unknown.
func (s *step) takeFlush(t dataType) func(string) string {
	if t == f32 && s.has("ftz") {
		return func(value string) string { return call("flush", value) }
	}
	if t == f64 && strings.Contains(s.opcode, ".approx.") {
		s.take("ftz")
	}
	return unchanged
}

func (s *step) takeLimit() func(string) string {
	switch s.take("sat", "relu") {
	case "sat":
		return func(value string) string { return call("saturate", value) }
	case "relu":
		return func(value string) string { return fmt.Sprintf("(%s <= 0 ? 0 : %[1]s)", value) }
	}
	return unchanged
}

func (s *step) floatResult(t dataType, get func(int) string, rounding string) string {
	if rounding != "" {
		return s.directedResult(get, rounding)
	}
	switch s.name {
	case "add", "sub", "mul", "div":
		operator := map[string]string{"add": " + ", "sub": " - ", "mul": " * ", "div": " / "}[s.name]
		return "(" + get(1) + operator + get(2) + ")"
	case "fma", "mad":
		return call(builtin("fma", t), get(1), get(2), get(3))
	case "neg":
		return "(-" + get(1) + ")"
	case "rcp":
		return "(1 / " + get(1) + ")"
	case "rsqrt":
		return call(t.String(), "1 / "+call("__builtin_sqrt", get(1)))
	case "min", "max":
		return call(s.name+"imum", get(1), get(2))
	case "copysign":
		return call(builtin("copysign", t), get(2), get(1))
	case "sqrt", "sin", "cos", "tanh":
		return call(builtin(s.name, t), get(1))
	}
	function := map[string]string{"abs": "fabs", "ex2": "exp2", "lg2": "log2"}[s.name]
	s.require(function != "")
	return call(builtin(function, t), get(1))
}

// directedResult works in double, where products of floats are exact, and where a quotient or a root is
// never so close to a float as to round to it.
func (s *step) directedResult(get func(int) string, rounding string) string {
	a := call("f64", get(1))
	switch s.name {
	case "add":
		return call("add_directed", a, get(2), rounding)
	case "sub":
		return call("add_directed", a, "-"+get(2), rounding)
	case "fma", "mad":
		return call("add_directed", a+" * "+get(2), get(3), rounding)
	case "mul":
		return call("round_directed", a+" * "+get(2), rounding)
	case "div":
		return call("round_directed", a+" / "+get(2), rounding)
	case "rcp":
		return call("round_directed", "1 / "+a, rounding)
	}
	s.require(s.name == "sqrt")
	return call("round_directed", call("__builtin_sqrt", a), rounding)
}

func (s *step) classify(t dataType) {
	test := s.pick(map[string]string{
		"finite":     "__builtin_isfinite(%s)",
		"infinite":   "__builtin_isinf(%s)",
		"number":     "!__builtin_isnan(%s)",
		"notanumber": "__builtin_isnan(%s)",
	})
	s.set(pred, fmt.Sprintf(test, s.get(1, t)))
}
