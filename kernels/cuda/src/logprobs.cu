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

INLINE int first_pick(const int* ends) {
  return blockIdx.x == 0 ? 0 : ends[blockIdx.x - 1];
}

// A block for each row.
KERNEL(kVocabularyThreads) multi_logprobs(MultiLogprobsParams p) {
  LogitRow row(p.logits, blockIdx.x);
  int first = first_pick(p.ends);
  int end = p.ends[blockIdx.x];
  RowSoftmax softmax(row, p.picks[first].temperature);
#pragma unroll 1
  for (int i = first + threadIdx.x; i < end; i += kVocabularyThreads) {
    p.logp[i] = softmax.logprob(row.values[p.picks[i].token]);
  }
}

// A block for each row. It writes the row as if no token were picked, and then the picked ones again.
KERNEL(kVocabularyThreads) multi_logprobs_backward(MultiLogprobsBackwardParams p) {
  LogitRow row(p.logits, blockIdx.x);
  int first = first_pick(p.ends);
  int end = p.ends[blockIdx.x];
  RowSoftmax softmax(row, p.picks[first].temperature);
  float total = 0.0f;
#pragma unroll 1
  for (int i = first + threadIdx.x; i < end; i += kVocabularyThreads) {
    total += p.weights[i];
  }
  total = reduce_block<kVocabularyThreads>(total, Sum());

  float inverse = 1.0f / softmax.temperature;
  auto gradient = [&](float logit, float weight) {
    float probability = power_of_two(fmaf(logit, inverse, -softmax.lse) * kLog2E);
    return (weight - total * probability) * inverse;
  };
  row.each_vector([&](int token, Vector values) {
#pragma unroll
    for (int i = 0; i < kVector; i++) {
      values[i] = gradient(values[i], 0.0f);
    }
    store(at(p.dlogits, blockIdx.x, token), values);
  });
  __syncthreads();
#pragma unroll 1
  for (int i = first + threadIdx.x; i < end; i += kVocabularyThreads) {
    int token = p.picks[i].token;
    *at(p.dlogits, blockIdx.x, token) = to_bf16(gradient(row.values[token], p.weights[i]));
  }
}
