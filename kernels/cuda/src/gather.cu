// Moves rows, of the embedding table too. The grid is rows × blocks of a row, with a vector for each thread.
#include "common.cuh"

KERNEL(kThreads) gather(GatherParams p) {
  int row = blockIdx.x;
  int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  if (col < p.dst.cols) {
    store_bits(at(p.dst, row, col), load_bits(at(p.src, p.indices[row * p.index_stride], col)));
  }
}

KERNEL(kThreads) scatter(GatherParams p) {
  int row = blockIdx.x;
  int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  int index = p.indices[row * p.index_stride];
  if (col < p.dst.cols && index >= 0) {
    store_bits(at(p.dst, index, col), load_bits(at(p.src, row, col)));
  }
}

KERNEL(kThreads) gather_backward(GatherBackwardParams p) {
  int row = blockIdx.x;
  int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  if (col >= p.dsrc.cols) {
    return;
  }
  Vector sum = {};
  for (int i = lower_bound(p.indices, p.ddst.rows, row); i < p.ddst.rows && p.indices[i] == row; i++) {
    sum = sum + load(at(p.ddst, i, col)) * p.weights[i];
  }
  store(at(p.dsrc, row, col), sum);
}
