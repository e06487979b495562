// Package lora holds LoRA adapters over named projections: on the host as [Weights], which are read
// from and written to PEFT folders, and on a device as a trainable [Adapter] or a frozen [Snapshot].
//
// Invariants:
//   - All of an adapter's matrices are one flat vector, ordered by its [Layout]. The gradient and the
//     optimizer's moments have the same order.
//   - The padding of ranks and of the vocabulary is zero, gets zero gradients, and is not in files.
//   - Kernels read snapshots only, in training too, so the sampler and the trainer see the same values.
//   - Adapters are never merged into the base while training: bf16 would round most updates away.
package lora
