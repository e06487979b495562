// Ops on an adapter's flat state. All but sum_squares have a thread for each vector.
#include "common.cuh"

// Its vectors are 16 bytes, of any type.
KERNEL(kThreads) zero(FlatParams p) {
  if (thread_index() < p.vectors) {
    static_cast<uint4*>(p.dst)[thread_index()] = {};
  }
}

KERNEL(kThreads) convert(FlatParams p) {
  int64_t first = thread_index() * kVector;
  if (thread_index() < p.vectors) {
    store(static_cast<bf16*>(p.dst) + first, load(p.src + first));
  }
}

// A block for each partial sum.
KERNEL(kSumThreads) sum_squares(FlatParams p) {
  float sum = 0.0f;
  for (int64_t i = thread_index(); i < p.vectors; i += gridDim.x * kSumThreads) {
    Vector x = load(p.src + i * kVector);
    sum += add_dot(0.0f, x, x);
  }
  sum = reduce_block<kSumThreads>(sum, Sum());
  if (threadIdx.x == 0) {
    static_cast<float*>(p.dst)[blockIdx.x] = sum;
  }
}

KERNEL(kThreads) adamw(AdamWParams p) {
  if (thread_index() >= p.vectors) {
    return;
  }
  int64_t first = thread_index() * kVector;
  Vector grad = load(p.grad + first) * p.grad_scale;
  Vector moment1 = load(p.moment1 + first) * p.beta1 + grad * (1.0f - p.beta1);
  Vector moment2 = load(p.moment2 + first) * p.beta2 + grad * grad * (1.0f - p.beta2);
  Vector weights = load(p.weights + first) * p.decay;
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    float denominator = sqrtf(moment2[i]) / p.root_correction2 + p.eps;
    weights[i] = fmaf(moment1[i] / denominator, -p.step, weights[i]);
  }
  store(p.weights + first, weights);
  store(p.moment1 + first, moment1);
  store(p.moment2 + first, moment2);
  store(p.grad + first, Vector{});
}
