// The logprobs of given tokens, and their gradient.
#include "logits.cuh"

// A block for each row.
KERNEL(kVocabularyThreads) logprobs(LogprobsParams p) {
  LogitRow row(p.logits, blockIdx.x);
  Pick pick = p.picks[blockIdx.x];
  RowSoftmax softmax(row, pick.temperature);
  if (threadIdx.x == 0) {
    p.lse[blockIdx.x] = softmax.lse;
    p.logp[blockIdx.x] = softmax.logprob(row.values[pick.token]);
  }
}

// The grid is rows × blocks of a row, with kVectorsPerThread vectors for each thread.
KERNEL(kThreads) logprobs_backward(LogprobsBackwardParams p) {
  LogitRow row(p.logits, blockIdx.x);
  Pick pick = p.picks[blockIdx.x];
  float lse = p.lse[blockIdx.x];
  float inverse = 1.0f / pick.temperature;
  int first = (blockIdx.y * kVectorsPerThread * kThreads + threadIdx.x) * kVector;
  int end = min(first + kVectorsPerThread * kThreads * kVector, row.size);
#pragma unroll 1
  for (int token = first; token < end; token += kThreads * kVector) {
    Vector gradient = row.vector(token);
#pragma unroll
    for (int i = 0; i < kVector; i++) {
      float probability = power_of_two(fmaf(gradient[i], inverse, -lse) * kLog2E);
      gradient[i] = ((token + i == pick.token ? 1.0f : 0.0f) - probability) * inverse;
    }
    bf16* dst = at(p.dlogits, blockIdx.x, token);
    if (token + kVector <= row.size) {
      store(dst, gradient);
      continue;
    }
#pragma unroll
    for (int i = 0; i < kVector; i++) {
      if (token + i < row.size) {
        dst[i] = to_bf16(gradient[i]);
      }
    }
  }
}
