package ptx

import "fmt"

// integer translates arithmetic on integers, bits and predicates.
func (s *step) integer(t dataType) {
	a := s.get(1, t)
	switch s.name {
	case "add", "sub":
		s.addIntegers(t, a)
	case "mul", "mad":
		s.multiplyIntegers(t, a)
	case "div":
		s.set(t, call("divide", a, s.get(2, t)))
	case "rem":
		s.set(t, call("remainder_of", a, s.get(2, t)))
	case "min":
		s.set(t, call("lesser", a, s.get(2, t)))
	case "max":
		s.set(t, call("greater", a, s.get(2, t)))
	case "neg":
		s.set(t, "-"+a)
	case "abs":
		s.set(t, fmt.Sprintf("%s < 0 ? -%[1]s : %[1]s", a))
	default:
		s.bitwise(t, a)
	}
}

func (s *step) addIntegers(t dataType, a string) {
	operator := map[string]string{"add": "+", "sub": "-"}[s.name]
	if s.has("sat") {
		s.set(t, fmt.Sprintf("clamp_to<%s>(s128(%s) %s %s)", t, a, operator, s.get(2, t)))
		return
	}
	s.set(t, fmt.Sprintf("%s %s %s", a, operator, s.get(2, t)))
}

func (s *step) multiplyIntegers(t dataType, a string) {
	b := s.get(2, t)
	result := t
	product := fmt.Sprintf("%s(%s) * %s", t.doubled(), a, b)
	switch s.take("lo", "hi", "wide") {
	case "lo":
		product = a + " * " + b
	case "hi":
		product = fmt.Sprintf("%s(%s >> %d)", t, product, t.bits)
	case "wide":
		result = t.doubled()
	default:
		s.require(false)
	}
	if s.name == "mad" {
		product += " + " + s.get(3, result)
	}
	s.set(result, product)
}

func (s *step) bitwise(t dataType, a string) {
	switch s.name {
	case "and", "or", "xor":
		s.set(t, a+logicalOperator(s.name)+s.get(2, t))
	case "not":
		if t == pred {
			s.set(t, "!"+a)
		} else {
			s.set(t, "~"+a)
		}
	case "cnot":
		s.set(t, "!"+a)
	case "shl":
		s.shift(t, a, "<<", "shift_left")
	case "shr":
		s.shift(t, a, ">>", "shift_right")
	case "shf":
		s.funnelShift(a)
	case "popc":
		s.set(u32, call("__builtin_popcountll", a))
	case "clz":
		s.set(u32, call("leading_zeros", a))
	case "bfind":
		s.set(u32, call("find_top_bit", a, fmt.Sprint(s.has("shiftamt"))))
	case "brev":
		s.set(t, call("reverse_bits", a))
	case "bfe":
		s.set(t, call("extract_field", a, s.get(2, u32), s.get(3, u32)))
	case "bfi":
		s.set(t, call("insert_field", a, s.get(2, t), s.get(3, u32), s.get(4, u32)))
	case "prmt":
		s.set(t, call("permute_bytes", a, s.get(2, t), s.get(3, t)))
	case "lop3":
		s.set(t, call("look_up_bits", a, s.get(2, t), s.get(3, t), s.get(4, t)))
	default:
		s.require(false)
	}
}

func logicalOperator(name string) string {
	return map[string]string{"and": " & ", "or": " | ", "xor": " ^ "}[name]
}

// shift uses the C++ operator where that is defined, because it compiles faster than a call.
func (s *step) shift(t dataType, a, operator, function string) {
	if count, ok := literalBits(s.operand(2).text); ok && count < uint64(t.bits) {
		s.set(t, fmt.Sprintf("%s %s %d", a, operator, count))
		return
	}
	s.set(t, call(function, a, s.get(2, u32)))
}

func (s *step) funnelShift(low string) {
	count := fmt.Sprintf(s.pick(map[string]string{"wrap": "(%s & 31)", "clamp": "lesser(%s, 32u)"}), s.get(3, u32))
	shift := s.pick(map[string]string{"l": "(u64(%s) << 32 | %s) << %s >> 32", "r": "(u64(%s) << 32 | %s) >> %s"})
	s.set(u32, fmt.Sprintf(shift, s.get(2, u32), low, count))
}
