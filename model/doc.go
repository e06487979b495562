// Package model reads the configurations and checkpoints of the Qwen3, Qwen3-MoE, gpt-oss, Qwen2 and Llama
// families, and merges adapters into them. Package engine runs a [Config] with the weights of a [Source].
//
// Invariants:
//   - A setting that would change the arithmetic and is not supported is refused by name.
//   - A Source gives every matrix a row per output, and each expert's under names of its own. Only Checkpoint
//     knows how files fuse, transpose or pack them, and it holds one piece at a time.
package model
