package cpu

// #include "calls.h"
import "C"

import "lockstep/kernels"

var _ kernels.Meter = (*backend)(nil)

func (b *backend) Spin(rounds int) float64 {
	require(rounds >= 0, "Spin of a negative number of rounds")
	b.do(func() { run(b, b.kernels.spin, C.struct_spin_call{rounds: C.long(rounds), factor: 0.7}) })
	return float64(rounds) * float64(b.kernels.spin_flops) * float64(C.cpu_pool_threads(b.pool))
}
