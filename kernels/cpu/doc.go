// Package cpu is the kernels.Backend for processors: vector kernels in C, on all cores. Frozen weights are
// bf16, or stay packed in 4 bits and decode to fp32 inside the matmul; activations, pages and adapters are fp32.
//
// Each kernel is a header that is written once over the small vector layer that kernels.h lists, and
// compiled for each instruction set: by avx512.c, avx2.c, neon.c and portable.c. Open picks one at run time.
// The Go files check every shape and index, so the C code checks none.
//
// # Invariants
//
// Beyond the numeric contract of package kernels:
//
//   - No result, gradients included, depends on the number of threads.
//   - AVX-512, AVX2 and NEON give the same bits, but for the sign of a NaN. Sums along a row always
//     have 16 lanes and one folding order, every fused multiply-add is written out, and the
//     exponential is our own. Only logarithms come from the C library, one per row or head.
//   - The portable kernels do the same arithmetic on arm64. Elsewhere they round a product before they
//     add it, but in Combine, so their last bits differ; they keep the contract among themselves.
//   - On amd64 and arm64, kernels flush denormals to zero. The caller's floating-point mode is restored.
//     So MXFP4's smallest scale, 2^-127, counts as zero.
//   - An expert's matmul is the dense one, on a view of its slots (view.h). No rows are sorted in memory.
//   - Ops finish before they return, so nothing is ever enqueued and Sync has nothing to wait for.
//   - A Graph is the list of its calls. It checks their shapes each time that it is launched.
package cpu
