// Package kernels defines what a device must compute, and in which order, so that the sampler and
// the trainer get the same bits. It holds types only; the back ends are its subpackages.
//
// # The numeric contract
//
// In a forward op, the bits of an output row depend only on that row's inputs, the keys and values
// at and before its position, and its adapter. They never depend on the number of rows, on the
// row's place in the batch, on how its sequence was cut into segments, on the pages used or on the
// number of threads. Backward ops promise less: the same call gives the same bits.
//
//   - A matmul output is one fp32 accumulator that walks K upwards, then the adapter's rank, then
//     adds the bias, and is rounded once.
//   - Attention tiles its keys by absolute position, never by segment. Its softmax state restarts
//     every [SpanSize] absolute positions, and spans are folded from left to right in fp32.
//   - A router's logits are fp32, ties go to the lower index, no row is dropped, and a row's experts are
//     added in a fixed order. So the sampler and the trainer choose the same ones.
//   - Norms and log-sum-exp reduce each row in a fixed order. Logits are fp32.
//   - Threads divide outputs, never sums. There are no floating-point atomics and no fast-math.
//
// # Conventions
//
// Outputs come first and are overwritten unless an op says that it adds. The gradient of x is dx.
// Tensors have the back end's activation type ([Info].DType) unless an op names another. Operands
// do not overlap unless an op allows it. The zero Tensor stands for an absent optional operand.
//
// The width, stride and offset of activations, norm weights and biases are multiples of [Align]
// elements. Logits and their gradient may have any width, with a stride that is such a multiple;
// the padding holds garbage. Vectors with one value per row are dense and have one column. Ops never
// let memory that was not written, such as the unused slots of a page, reach a result.
//
// A shape mistake is a bug in the caller and panics.
package kernels
