// Package engine samples from and trains LoRA adapters on one copy of a base model. It knows tokens
// only: text, rewards and algorithms belong to its callers.
//
// Invariants:
//   - A token's logprob depends only on the tokens before it, the temperature and the snapshot. Sample,
//     Score and ForwardBackward return the same bits for it, whatever else the engine is doing.
//   - A sampled token depends only on those and on its request's seed, sample index and position.
//   - Gradients repeat to the bit for the same data and the same [MemoryPlan].
//   - Device memory is planned before anything is loaded, and does not grow afterwards.
//   - Calls block and are safe to make concurrently. One goroutine owns the device. Concurrent Sample
//     calls share batches; a Score or ForwardBackward waits for the samples that came before it,
//     because pages and activations use the same memory.
package engine
