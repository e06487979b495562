package ptx

import "slices"

const (
	multiplyOpcode = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
	// These are thread.h's kMultiplyRegisters and kMaxMultiplies.
	multiplyRegisters = 10
	maxMultiplies     = 8
)

// addMultiply collects a run of mma instructions, none of which reads another's result. The warp then
// meets once for the whole run, which saves most of a matmul's fiber switches.
func (k *kernel) addMultiply(in instruction) {
	sizes := []int{4, 4, 2, 4}
	if !slices.EqualFunc(in.operands, sizes, func(o operand, size int) bool { return len(o.list) == size }) {
		failAt(in.line, "unknown instruction %s", in.opcode)
	}
	if len(k.multiplies) == maxMultiplies || slices.ContainsFunc(k.multiplies, in.readsResultOf) {
		k.flushMultiplies()
	}
	k.multiplies = append(k.multiplies, in)
}

func (in instruction) readsResultOf(earlier instruction) bool {
	for _, source := range in.operands[1:] {
		for _, register := range source.list {
			if slices.ContainsFunc(earlier.operands[0].list, func(o operand) bool { return o.text == register.text }) {
				return true
			}
		}
	}
	return false
}

func (k *kernel) flushMultiplies() {
	if len(k.multiplies) == 0 {
		return
	}
	s := &step{instruction: k.multiplies[0], kernel: k}
	const firstOfB, firstOfC = 4, 6
	for i, in := range k.multiplies {
		s.pass(in.operands[1].list, u32, i*multiplyRegisters)
		s.pass(in.operands[2].list, u32, i*multiplyRegisters+firstOfB)
		s.pass(in.operands[3].list, f32, i*multiplyRegisters+firstOfC)
	}
	s.emit("t.multiply(%d, %d); ", len(k.multiplies), s.line)
	for i, in := range k.multiplies {
		s.receive(in.operands[0].list, f32, i*multiplyRegisters+firstOfC)
	}
	s.emit(" // %d\n", s.line)
	k.multiplies = nil
}

// multiplyAlone translates an mma that has a guard.
func (s *step) multiplyAlone() {
	s.require(s.opcode == multiplyOpcode)
	s.modifiers, s.used = nil, len(s.operands)
	s.kernel.addMultiply(s.instruction)
	s.kernel.flushMultiplies()
}
