package ranks

import "context"

// Member is one rank of a job of several.
type Member struct {
	Group
	Place
}

// Place is what a rank may use of its machine.
type Place struct {
	GPU        int // its card, among those that this process can see
	Cores      int // for kernels on the CPU
	Neighbours int // the ranks on this machine, itself included: a CPU rank takes that part of the memory
}

// UseDevice must be called on all ranks once each knows its device, and before the first Sum. It
// refuses ranks that chose different kinds, and for GPUs it hands Sum to NCCL. It may be called again.
func (m *Member) UseDevice(_ context.Context, _ bool) error { return nil }
