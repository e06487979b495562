package ptx

import (
	"fmt"
	"slices"
	"strings"
)

func (s *step) memory() {
	switch s.name {
	case "ld", "ldu":
		s.load()
	case "st":
		s.store()
	case "atom", "red":
		s.atomic()
	case "cp":
		s.copyAsync()
	case "cvta":
		s.convertAddress()
	case "isspacep":
		s.testSpace()
	case "prefetch":
		s.takeSpace()
		s.take("L1", "L2")
		s.operand(0)
	}
}

// takeSpace returns the C++ name of the state space. Constants have addresses in the global one.
func (s *step) takeSpace() string {
	switch s.take("global", "const", "shared", "shared::cta", "local", "param") {
	case "global", "const":
		return "kGlobal"
	case "shared", "shared::cta":
		return "kShared"
	case "local":
		return "kLocal"
	case "param":
		return "kParam"
	}
	return "kGeneric"
}

// dropCacheHints removes the modifiers that change only speed. A volatile access still races.
func (s *step) dropCacheHints() {
	s.modifiers = slices.DeleteFunc(s.modifiers, func(modifier string) bool {
		return slices.Contains([]string{"ca", "cg", "cs", "lu", "cv", "wb", "wt", "nc", "weak", "volatile"}, modifier) ||
			strings.HasPrefix(modifier, "L1::") || strings.HasPrefix(modifier, "L2::")
	})
}

// getAddress returns operand i. Shared addresses wrap at 32 bits, which compilers rely on.
func (s *step) getAddress(i int, space string) string {
	t := u64
	if space == "kShared" {
		t = u32
	}
	o := s.operand(i)
	base := s.value(operand{text: o.text}, t)
	if o.offset == 0 {
		return base
	}
	return fmt.Sprintf("%s(%s + %d)", t, base, o.offset)
}

// getVector returns the registers of a load or a store.
func (s *step) getVector(i int) []operand {
	registers := s.operand(i).elements()
	s.require(len(registers) == 1 || s.has(fmt.Sprintf("v%d", len(registers))))
	s.require(len(registers)*s.onlyType().size() <= 16)
	return registers
}

// slot names element i of the thread's Operands.
func slot(t dataType, i int) string { return fmt.Sprintf("t.data.b%d[%d]", t.bits, i) }

// pass and receive move registers to and from the thread's Operands, starting at slot first.
func (s *step) pass(registers []operand, t dataType, first int) {
	for i, o := range registers {
		s.emit("%s = %s; ", slot(t, first+i), reinterpret(s.value(o, t), t, t.raw()))
	}
}

func (s *step) receive(registers []operand, t dataType, first int) {
	for i, o := range registers {
		s.assign(o, t, reinterpret(slot(t, first+i), t.raw(), t))
	}
}

func (s *step) load() {
	s.dropCacheHints()
	t := s.onlyType()
	space := s.takeSpace()
	registers := s.getVector(0)
	size := len(registers) * t.size()
	address := s.operand(1)
	start, named := s.kernel.parameters[address.text]
	start += address.offset
	if named && start >= 0 && start+size <= s.kernel.parameterBytes {
		s.emit("__builtin_memcpy(&t.data, t.parameters + %d, %d); ", start, size)
	} else {
		s.emit("t.load(%s, %s, %d, %d); ", space, s.getAddress(1, space), size, s.line)
	}
	s.receive(registers, t, 0)
}

func (s *step) store() {
	s.dropCacheHints()
	t := s.onlyType()
	space := s.takeSpace()
	registers := s.getVector(1)
	s.pass(registers, t, 0)
	s.emit("t.store(%s, %s, %d, %d); ", space, s.getAddress(0, space), len(registers)*t.size(), s.line)
}

// atomic leaves floats unknown: their sums depend on the order of arrival, which the kernels rule out.
func (s *step) atomic() {
	t := s.onlyType()
	s.require(t.isInteger())
	s.take("relaxed")
	s.take("gpu", "sys")
	space := s.takeSpace()
	first := 0
	if s.name == "atom" {
		first = 1
	}
	var update string
	if s.has("cas") {
		update = "old == b ? " + s.get(first+2, t) + " : old"
	} else {
		update = s.pick(map[string]string{
			"add": "old + b", "min": "lesser(old, b)", "max": "greater(old, b)", "exch": "b",
			"and": "old & b", "or": "old | b", "xor": "old ^ b",
			"inc": "old >= b ? 0 : old + 1", "dec": "old == 0 || old > b ? b : old - 1",
		})
	}
	access := fmt.Sprintf("%s, %s, %d", space, s.getAddress(first, space), t.size())
	s.emit("t.begin_atomic(%s, %d); const %s old = %s, b = %s; ", access, s.line, t, slot(t, 0), s.get(first+1, t))
	s.emit("%s = %s; t.end_atomic(%s); ", slot(t, 0), update, access)
	if s.name == "atom" {
		s.set(t, "old")
	}
}

func (s *step) copyAsync() {
	s.require(s.has("async"))
	switch s.take("commit_group", "wait_group", "wait_all") {
	case "commit_group":
		s.emit("t.commit_copies(); ")
	case "wait_group":
		s.emit("t.wait_for_copies(%s); ", s.get(0, u32))
	case "wait_all":
		s.emit("t.commit_copies(); t.wait_for_copies(0); ")
	default:
		s.startCopy()
	}
}

func (s *step) startCopy() {
	s.dropCacheHints()
	s.require(s.takeSpace() == "kShared" && s.takeSpace() == "kGlobal")
	bytes, _ := literalBits(s.operand(2).text)
	s.require(bytes == 4 || bytes == 8 || bytes == 16)
	sourceSize := s.get(2, u32)
	if len(s.operands) > 3 {
		sourceSize = s.get(3, u32)
		if _, t, ok := s.kernel.register(s.operand(3).text); ok && t == pred {
			sourceSize = fmt.Sprintf("%s ? 0 : %d", s.get(3, pred), bytes)
		}
	}
	s.emit("t.copy_async(%s, %s, %d, %s, %d); ", s.getAddress(0, "kShared"), s.getAddress(1, "kGlobal"), bytes, sourceSize, s.line)
}

func (s *step) convertAddress() {
	s.require(s.onlyType() == u64)
	operator := " + "
	if s.has("to") {
		operator = " - "
	}
	space := s.takeSpace()
	if space == "kGlobal" {
		s.set(u64, s.get(1, u64))
		return
	}
	s.set(u64, s.get(1, u64)+operator+space+"Window")
}

func (s *step) testSpace() {
	test := s.pick(map[string]string{
		"global": "%s >= kConstantWindow",
		"shared": "%s - kSharedWindow < 1ull << 32",
		"local":  "%s - kLocalWindow < 1ull << 32",
	})
	s.set(pred, fmt.Sprintf(test, s.get(1, u64)))
}
