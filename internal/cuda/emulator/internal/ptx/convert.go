package ptx

import "fmt"

func (s *step) convert() {
	s.require(len(s.types) == 2)
	to, from := s.types[0], s.types[1]
	switch {
	case !to.isInteger():
		s.convertToFloat(to, from)
	case !from.isInteger():
		s.take("sat") // it always saturates
		s.set(to, fmt.Sprintf("to_integer<%s>(%s)", to, s.takeWholeRounding()(s.takeFlush(from)(s.getFloat(1, from, 0)))))
	case s.has("sat"):
		s.set(to, fmt.Sprintf("clamp_to<%s>(%s)", to, s.get(1, from)))
	default:
		s.set(to, s.get(1, from))
	}
}

func (s *step) convertToFloat(to, from dataType) {
	flushInput, flushResult := unchanged, unchanged
	if from == f32 {
		flushInput = s.takeFlush(f32)
	} else {
		flushResult = s.takeFlush(to)
	}
	whole := s.takeWholeRounding()
	limit := s.takeLimit()
	rounding := s.takeRounding()
	// A double cannot hold every 64-bit integer, so going through one would round twice.
	wide := from.isInteger() && from.bits == 64
	s.require(rounding == "" || to == f32 && !wide)
	s.require(to.class != half || !wide)
	var values []string
	for i := to.parts(); i > 0; i-- {
		value := whole(flushInput(s.getFloat(i, from, 0)))
		switch {
		case rounding != "":
			value = call("round_directed", value, rounding)
		case to.class == float:
			value = call(to.String(), value)
		case from.isInteger():
			value = call("f64", value)
		}
		values = append(values, flushResult(limit(value)))
	}
	s.setFloats(to, values)
}

func (s *step) takeWholeRounding() func(string) string {
	mode := s.take("rni", "rzi", "rmi", "rpi")
	if mode == "" {
		return unchanged
	}
	function := map[string]string{"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}[mode]
	return func(value string) string { return call(builtin(function, f64), value) }
}

// comparisons has those that end in u true when an operand is NaN, and the others false.
var comparisons = map[string]string{
	"eq": "%s == %s", "lt": "%s < %s", "le": "%s <= %s", "gt": "%s > %s", "ge": "%s >= %s",
	"lo": "%s < %s", "ls": "%s <= %s", "hi": "%s > %s", "hs": "%s >= %s",
	"ne": "%s != %s", "neu": "%s != %s", "equ": "!__builtin_islessgreater(%s, %s)",
	"ltu": "!(%s >= %s)", "leu": "!(%s > %s)", "gtu": "!(%s <= %s)", "geu": "!(%s < %s)",
	"num": "!__builtin_isunordered(%s, %s)", "nan": "__builtin_isunordered(%s, %s)",
}

// compare translates setp and set.
func (s *step) compare() {
	s.require(len(s.types) > 0)
	t := s.types[len(s.types)-1]
	s.require(t.parts() == 1)
	comparison := "__builtin_islessgreater(%s, %s)"
	if t.isInteger() || !s.has("ne") {
		comparison = s.pick(comparisons)
	}
	flush := s.takeFlush(t)
	s.emit("const bool holds = "+comparison+"; ", flush(s.getFloat(1, t, 0)), flush(s.getFloat(2, t, 0)))
	combined := ""
	if operator := s.take("and", "or", "xor"); operator != "" {
		s.emit("const bool other = %s; ", s.get(3, pred))
		combined = logicalOperator(operator) + "other"
	}
	if s.name == "set" {
		s.require(s.types[0] == f32 || s.types[0].isInteger())
		truth := "-1"
		if s.types[0] == f32 {
			truth = "1"
		}
		s.set(s.types[0], fmt.Sprintf("(holds%s) ? %s : 0", combined, truth))
		return
	}
	results := s.operand(0).elements()
	s.assign(results[0], pred, "holds"+combined)
	if len(results) > 1 {
		s.assign(results[1], pred, "(!holds)"+combined)
	}
}
