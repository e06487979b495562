package ptx

import "fmt"

// collective translates the instructions that involve other threads.
func (s *step) collective() {
	if s.name == "bar" || s.name == "barrier" {
		s.barrier()
		return
	}
	s.require(s.has("sync"))
	switch s.name {
	case "shfl":
		s.shuffle()
	case "vote":
		s.vote()
	case "match":
		s.require(s.has("any") && s.onlyType() == u32)
		s.gather(u32)
		s.set(u32, call("lanes_equal", "t.values", "lanes", s.get(1, u32)))
	case "redux":
		s.reduce()
	case "ldmatrix":
		s.loadMatrices()
	}
}

// barrier knows barrier 0 of the whole block, which is all that __syncthreads and its kin use.
func (s *step) barrier() {
	s.take("cta")
	s.take("aligned")
	switch {
	case s.has("warp"):
		s.require(s.has("sync"))
		s.emit("t.sync_warp(%s, %d); ", s.get(0, u32), s.line)
	case s.has("red"):
		s.require(s.operand(1).text == "0")
		s.emit("const u32 votes = t.sync_block(%s, %d); ", s.get(2, pred), s.line)
		s.set(s.onlyType(), s.pick(map[string]string{"popc": "votes", "or": "votes != 0", "and": "votes == " + slot(u32, 0)}))
	default:
		s.require(s.has("sync") && s.operand(0).text == "0")
		s.emit("t.sync_block(false, %d); ", s.line)
	}
}

func (s *step) shuffle() {
	mode := s.pick(map[string]string{
		"up": "kShuffleUp", "down": "kShuffleDown", "bfly": "kShuffleButterfly", "idx": "kShuffleIndex",
	})
	s.emit("const u32 value = t.shuffle(%s, %s, %s, %s, %s, %d); ",
		mode, s.get(1, u32), s.get(2, u32), s.get(3, u32), s.get(4, u32), s.line)
	results := s.operand(0).elements()
	s.assign(results[0], u32, "value")
	if len(results) > 1 {
		s.assign(results[1], pred, slot(u32, 0))
	}
}

// gather passes operand 1 to the lanes in operand 2, and names them `lanes`.
func (s *step) gather(t dataType) {
	s.emit("const u32 lanes = t.gather(%s, %s, %d); ", s.get(1, t), s.get(2, u32), s.line)
}

func (s *step) vote() {
	s.gather(pred)
	s.emit("const u32 ballot = lanes_equal(t.values, lanes, 1); ")
	s.set(s.onlyType(), s.pick(map[string]string{
		"ballot": "ballot", "any": "ballot != 0", "all": "ballot == lanes", "uni": "ballot == 0 || ballot == lanes",
	}))
}

func (s *step) reduce() {
	t := s.onlyType()
	s.require(t.isInteger())
	s.gather(t)
	combine := s.pick(map[string]string{
		"add": "a + b", "min": "lesser(a, b)", "max": "greater(a, b)", "and": "a & b", "or": "a | b", "xor": "a ^ b",
	})
	s.set(t, fmt.Sprintf("reduce_lanes<%s>(t.values, lanes, [](%[1]s a, %[1]s b) { return %s; })", t, combine))
}

func (s *step) loadMatrices() {
	registers := s.operand(0).elements()
	s.require(s.has("aligned") && s.has("m8n8") && s.has(fmt.Sprintf("x%d", len(registers))) && s.onlyType().bits == 16)
	space := s.takeSpace()
	s.emit("t.load_matrices(%s, %s, %d, %t, %d); ", space, s.getAddress(1, space), len(registers), s.has("trans"), s.line)
	s.receive(registers, u32, 0)
}
