// The gated activation. The grid is rows × blocks of a row, with a vector for each thread.
#include "common.cuh"

namespace {

INLINE float sigmoid(float x) {
  return __frcp_rn(1.0f + power_of_two(-x * kLog2E));
}

}  // namespace

KERNEL(kThreads) swiglu(SwiGLUParams p) {
  int row = blockIdx.x;
  int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  if (col >= p.dst.cols) {
    return;
  }
  Vector gate = load(at(p.gate_up, row, col));
  Vector up = load(at(p.gate_up, row, p.dst.cols + col));
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    gate[i] *= sigmoid(gate[i]);
  }
  store(at(p.dst, row, col), gate * up);
}

KERNEL(kThreads) swiglu_backward(SwiGLUBackwardParams p) {
  int row = blockIdx.x;
  int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  if (col >= p.ddst.cols) {
    return;
  }
  Vector gate = load(at(p.gate_up, row, col));
  Vector up = load(at(p.gate_up, row, p.ddst.cols + col));
  Vector ddst = load(at(p.ddst, row, col));
  Vector silu;
  Vector slope;
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    float open = sigmoid(gate[i]);
    silu[i] = gate[i] * open;
    slope[i] = fmaf(silu[i], 1.0f - open, open);
  }
  store(at(p.dgate_up, row, col), ddst * up * slope);
  store(at(p.dgate_up, row, p.ddst.cols + col), ddst * silu);
}
