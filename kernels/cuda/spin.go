package cuda

// #include "params.h"
import "C"

import "lockstep/kernels"

const (
	warpSize = 32
	mmaFLOPs = 2 * 16 * 8 * 16
)

var _ kernels.Meter = (*backend)(nil)

// Spin measures mma.sync. On Hopper that is below the data sheet's peak, which takes wgmma.
func (b *backend) Spin(rounds int) float64 { return b.spin(rounds, kernels.Buffer{}) }

func (b *backend) spinThreads() int { return b.device.Processors * C.kSpinBlocks * C.kThreads }

// spin leaves each thread's count of multiply-adds in totals, if that is present.
func (b *backend) spin(rounds int, totals kernels.Buffer) float64 {
	require(rounds >= 0, "Spin of %d rounds", rounds)
	params := C.SpinParams{totals: C.uint64_t(totals.Addr), rounds: C.int64_t(rounds)}
	launch(b, "spin", blocks(b.spinThreads()/C.kThreads), params)
	return float64(rounds) * float64(b.spinThreads()/warpSize*C.kSpinSums*mmaFLOPs)
}
