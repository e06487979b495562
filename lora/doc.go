// Package lora holds LoRA adapters over named projections: on the host as [Weights], which are read
// from and written to PEFT folders, and on a device as a trainable [Adapter] or a frozen [Snapshot].
//
// Invariants:
//   - All of an adapter's matrices are one flat vector, ordered by its [Layout]. The gradient and the
//     optimizer's moments have the same order.
//   - A projection with experts has a block for each, one after another, with the gate's outputs before those of
//     up. Only files have other orders, and each is described once, as a pair of strided tensors.
//   - An adapter has one rank and one scale. A file with several is read only if that changes no output.
//   - The padding of ranks and of the vocabulary is zero, gets zero gradients, and is not in files.
//   - Kernels read snapshots only, in training too, so the sampler and the trainer see the same values.
//   - Adapters are never merged into the base while training: bf16 would round most updates away.
package lora
