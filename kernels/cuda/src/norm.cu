// The residual addition and RMSNorm, with a block for each row. A thread reads only the columns that it
// writes, so operands may alias.
#include "norm.cuh"

namespace {

constexpr int kPassCols = kNormThreads * kVector;

}  // namespace

KERNEL(kNormThreads) add_norm(NormParams p) {
  int row = blockIdx.x;
  bool adds = p.delta.data != nullptr;
  float squares = 0.0f;
  for (int col = threadIdx.x * kVector; col < p.x.cols; col += kPassCols) {
    Vector x = load(at(p.x, row, col));
    if (adds) {
      uint4 rounded = pack(x + load(at(p.delta, row, col)));
      store_bits(at(p.sum, row, col), rounded);
      x = unpack(rounded);
    }
    squares = add_dot(squares, x, x);
  }
  float inverse = inverse_rms(reduce_block<kNormThreads>(squares, Sum()), p.x.cols, p.eps);
  const bf16* sum = adds ? at(p.sum, row, 0) : at(p.x, row, 0);
  for (int col = threadIdx.x * kVector; col < p.x.cols; col += kPassCols) {
    store(at(p.dst, row, col), load(sum + col) * inverse * load(p.weight + col));
  }
}

KERNEL(kNormThreads) add_norm_backward(NormBackwardParams p) {
  int row = blockIdx.x;
  float squares = 0.0f;
  float dot = 0.0f;
  for (int col = threadIdx.x * kVector; col < p.sum.cols; col += kPassCols) {
    Vector x = load(at(p.sum, row, col));
    squares = add_dot(squares, x, x);
    dot = add_dot(dot, load(at(p.ddst, row, col)) * load(p.weight + col), x);
  }
  float inverse = inverse_rms(reduce_block<kNormThreads>(squares, Sum()), p.sum.cols, p.eps);
  dot = reduce_block<kNormThreads>(dot, Sum());
  for (int col = threadIdx.x * kVector; col < p.sum.cols; col += kPassCols) {
    Vector weighted = load(at(p.ddst, row, col)) * load(p.weight + col);
    Vector gradient = norm_gradient(weighted, load(at(p.sum, row, col)), dot, inverse, p.sum.cols);
    store(at(p.dsum, row, col), load(at(p.dsum, row, col)) + gradient);
  }
}
