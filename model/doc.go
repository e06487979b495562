// Package model is the transformer of the Qwen3, Qwen3-MoE, gpt-oss, Qwen2 and Llama families: its
// configuration, its checkpoints, and its forward and backward passes as calls on a back end.
//
// Invariants:
//   - There is one forward. Prefill, decode and training differ only in the forest that the plan holds
//     and in which [Activations] outlive their layer.
//   - There is one block. Families differ in its operands, and in whether its MLP is dense or sparse.
//   - A [Source] gives every matrix a row per output, and each expert's under names of its own. Only
//     [Checkpoint] knows how files fuse, transpose or pack them, and it holds one piece at a time.
//   - The base weights are written once, by [Load]. The backward pass adds into the adapter's gradient only.
//   - Passes allocate nothing: their buffers come from an arena that the caller sized beforehand.
package model
