package engine

import "fmt"

// Packing is the part of a memory plan that decides in which order a gradient is summed. Two engines with
// the same Packing, on the same kind of device, give the same gradient in every bit.
type Packing struct {
	BatchRows int // tokens in a usual micro-batch
	MaxRows   int // tokens in a micro-batch that holds a long sequence or a long shared prefix
	LogitRows int // targets that pass through the output head at once
}

// usePacking fixes p's packing, so that fitting it to a budget leaves that alone.
func (p *MemoryPlan) usePacking(packing Packing) error {
	switch {
	case packing.BatchRows < 1 || packing.BatchRows > packing.MaxRows || packing.MaxRows > maxTapeRows ||
		packing.LogitRows < 1 || packing.LogitRows > maxTapeRows:
		return fmt.Errorf("the packing %+v is not that of a memory plan", packing)
	case packing.MaxRows < p.Context:
		return fmt.Errorf("a context of %d tokens does not fit the packing, whose micro-batches hold at most %d", p.Context, packing.MaxRows)
	}
	for p.LogitRows > packing.LogitRows {
		p.halveChunks()
	}
	p.Packing, p.fixedPacking = packing, true
	return nil
}

// halveChunks halves the rows that sampling and the output head take at once.
func (p *MemoryPlan) halveChunks() {
	p.LogitRows /= 2
	p.prefillRows /= 2
	p.Sequences = min(p.Sequences, p.LogitRows)
}
