// Package cuda is the back end for NVIDIA cards of compute capability 8.0 or later. Activations are
// bf16 and sums are fp32. The kernels in src are embedded as compiled images and the driver is loaded at
// run time, so neither building nor running needs the CUDA toolkit. docs/gpu.md says where they have run.
//
// # Invariants
//
//   - All work of a back end goes to one stream, and a [Group] has its own.
//     Only Sync, Download, Free and a full staging buffer wait for it.
//   - A launch's grid and parameters depend only on its tensors and on the forest's rows, Rank and
//     Shape. All else about a forest is read from the plan's memory, so graphs outlive forests.
//   - The number of rows and the card may choose a tile's shape, or whether partial sums are made side
//     by side. They never choose the order of a sum.
//   - Every element of a result has one writer. There are no atomics, and no block waits for another.
//   - A block takes at most 99 KB of shared memory, which every supported card has.
//
// After a change to src, params.h or experts.h, run build-images.sh.
package cuda
