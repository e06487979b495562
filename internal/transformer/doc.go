// Package transformer is a model's forward and backward passes, as calls on a back end.
//
// Invariants:
//   - There is one forward. Prefill, decode and training differ only in the forest that the plan holds and in
//     which Activations outlive their layer.
//   - There is one block. Families differ in its operands, and in whether its MLP is dense or sparse.
//   - The base weights are written once, by Load. The backward pass adds into the adapter's gradient only.
//   - Passes allocate nothing: their buffers come from an arena that the caller sized beforehand.
package transformer
