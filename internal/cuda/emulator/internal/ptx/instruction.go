package ptx

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// step is the translation of one instruction. Its handler takes the modifiers that it understands, and
// any that is left over makes the instruction unknown.
type step struct {
	instruction
	kernel    *kernel
	name      string
	modifiers []string
	types     []dataType
	used      int // operands
}

func (k *kernel) instruction(in instruction) {
	parts := strings.Split(in.opcode, ".")
	s := &step{instruction: in, kernel: k, name: parts[0]}
	for _, part := range parts[1:] {
		if t, ok := typeNamed(part); ok {
			s.types = append(s.types, t)
		} else {
			s.modifiers = append(s.modifiers, part)
		}
	}
	if in.guard.text != "" {
		s.emit("if (%s) ", s.value(in.guard, pred))
	}
	s.emit("{ ")
	s.dispatch()
	s.require(len(s.modifiers) == 0 && s.used == len(in.operands))
	s.emit("}  // %d\n", in.line)
}

func (s *step) dispatch() {
	switch s.name {
	case "mov":
		s.move()
	case "cvt":
		s.convert()
	case "setp", "set":
		s.compare()
	case "selp":
		s.choose()
	case "ld", "ldu", "st", "atom", "red", "cp", "cvta", "isspacep", "prefetch":
		s.memory()
	case "bar", "barrier", "shfl", "vote", "match", "redux", "ldmatrix":
		s.collective()
	case "mma":
		s.multiplyAlone()
	case "bra":
		s.branch()
	case "ret", "exit":
		s.take("uni")
		s.emit("return; ")
	case "trap":
		s.emit(`t.trap("trap", %d); `, s.line)
	default:
		if t := s.onlyType(); t.class == float || t.class == half {
			s.floating(t)
		} else {
			s.integer(t)
		}
	}
}

func (s *step) branch() {
	s.take("uni")
	target := s.operand(0).text
	if s.kernel.labels[target] {
		s.emit(`if (++loops > %d) t.trap("endless loop", %d); `, maxLoops, s.line)
	}
	s.emit("goto %s; ", identifier(target))
}

func (s *step) choose() {
	t := s.onlyType()
	s.set(t, fmt.Sprintf("%s ? %s : %s", s.get(3, pred), s.get(1, t), s.get(2, t)))
}

// move also packs a list into a register, lowest bits first, or unpacks it.
func (s *step) move() {
	t := s.onlyType()
	dst, src := s.operand(0).elements(), s.operand(1).elements()
	if len(dst) == 1 && len(src) == 1 {
		s.set(t, s.get(1, t))
		return
	}
	part := dataType{class: unsigned, bits: t.bits / max(len(dst), len(src))}
	if len(dst) > 1 {
		for i, o := range dst {
			s.assign(o, part, fmt.Sprintf("%s >> %d", s.get(1, t), i*part.bits))
		}
		return
	}
	var terms []string
	for i, o := range src {
		terms = append(terms, fmt.Sprintf("%s(%s) << %d", t, s.value(o, part), i*part.bits))
	}
	s.set(t, strings.Join(terms, " | "))
}

func (s *step) emit(format string, args ...any) { fmt.Fprintf(&s.kernel.body, format, args...) }

// require refuses the instruction unless it has a form that the handler knows.
func (s *step) require(known bool) {
	if !known {
		failAt(s.line, "unknown instruction %s", s.opcode)
	}
}

// take removes and returns the first of the given modifiers that is present, or returns "".
func (s *step) take(choices ...string) string {
	for i, modifier := range s.modifiers {
		if slices.Contains(choices, modifier) {
			s.modifiers = slices.Delete(s.modifiers, i, i+1)
			return modifier
		}
	}
	return ""
}

func (s *step) has(modifier string) bool { return s.take(modifier) != "" }

// pick takes a modifier that must be one of the keys, and returns its value.
func (s *step) pick(choices map[string]string) string {
	index := slices.IndexFunc(s.modifiers, func(modifier string) bool { return choices[modifier] != "" })
	s.require(index >= 0)
	return choices[s.take(s.modifiers[index])]
}

func (s *step) onlyType() dataType {
	s.require(len(s.types) == 1)
	return s.types[0]
}

func (s *step) operand(i int) operand {
	s.require(i < len(s.operands))
	s.used = max(s.used, i+1)
	return s.operands[i]
}

// get returns operand i as a C++ expression of type t.
func (s *step) get(i int, t dataType) string { return s.value(s.operand(i), t) }

// set assigns a value to the first operand.
func (s *step) set(t dataType, value string) { s.assign(s.operand(0), t, value) }

func (s *step) assign(o operand, t dataType, value string) {
	if o.text == "_" {
		return
	}
	name, stored, ok := s.kernel.register(o.text)
	if !ok {
		failAt(s.line, "%q is not a register", o.text)
	}
	s.emit("%s = %s; ", name, reinterpret(call(t.String(), value), t, stored))
}

func (s *step) value(o operand, t dataType) string {
	if name, stored, ok := s.kernel.register(o.text); ok {
		if o.negated {
			return "!" + name
		}
		return reinterpret(name, stored, t)
	}
	if address, ok := s.kernel.address(o.text); ok {
		return fmt.Sprintf("%s(%s + %d)", t, address, o.offset)
	}
	if bits, ok := literalBits(o.text); ok {
		return s.literal(bits, floatLiteralBits(o.text), t)
	}
	special := specialRegister(o.text)
	if special == "" {
		failAt(s.line, "unknown operand %q of %s", o.text, s.opcode)
	}
	return call(t.String(), special)
}

func (s *step) literal(bits uint64, floatBits int, t dataType) string {
	if t.class != float {
		return fmt.Sprintf("%s(%#xull)", t, bits)
	}
	s.require(floatBits != 0)
	value := math.Float64frombits(bits)
	if floatBits == 32 {
		value = float64(math.Float32frombits(uint32(bits)))
	}
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return fmt.Sprintf("%s(as_f%d(%#xull))", t, floatBits, bits)
	}
	return call(t.String(), strconv.FormatFloat(value, 'x', -1, 64))
}

func specialRegister(name string) string {
	switch family, axis, _ := strings.Cut(name, "."); family {
	case "%tid", "%ntid", "%ctaid", "%nctaid":
		return "t." + family[1:] + "." + axis
	case "%laneid", "%warpid":
		return "t." + family[1:]
	case "%lanemask_eq":
		return "1u << t.laneid"
	case "%lanemask_lt":
		return "(1u << t.laneid) - 1"
	case "%lanemask_le":
		return "(2u << t.laneid) - 1"
	case "%lanemask_ge":
		return "~0u << t.laneid"
	case "%lanemask_gt":
		return "~1u << t.laneid"
	case "WARP_SZ":
		return "32"
	}
	return ""
}
