// The softmax of one row of logits, by one block. Scoring and sampling share it, and so share their bits.
#pragma once

#include <float.h>

#include "common.cuh"

constexpr int kPassTokens = kVocabularyThreads * kVector;

struct LogitRow {
  const float* values;
  int size;

  INLINE LogitRow(const F32Tensor& logits, int row) : values(at(logits, row, 0)), size(logits.cols) {}

  // The logits from token on. Those past the vocabulary are -infinity, and the padding is not read.
  INLINE Vector vector(int token) const {
    if (token + kVector <= size) {
      return load(values + token);
    }
    Vector tail;
#pragma unroll
    for (int i = 0; i < kVector; i++) {
      tail[i] = token + i < size ? values[token + i] : -INFINITY;
    }
    return tail;
  }

  // Calls visit(token, logits) for the thread's vectors, in order. Each loads while the one before is used.
  template <class Visit>
  INLINE void each_vector(Visit visit) const {
    int token = threadIdx.x * kVector;
    Vector next = vector(token);
#pragma unroll 1
    for (; token < size; token += kPassTokens) {
      Vector logits = next;
      next = vector(token + kPassTokens);
      visit(token, logits);
    }
  }
};

struct RowSoftmax {
  float temperature;
  float sharpness;  // turns a difference of logits into a power of two
  float max;
  float lse;

  // Reads the row once: each thread keeps a running maximum, and its sum relative to that.
  INLINE RowSoftmax(const LogitRow& row, float temperature)
      : temperature(temperature), sharpness(fminf(kLog2E / temperature, FLT_MAX)), max(-FLT_MAX) {
    float sum = 0.0f;
    row.each_vector([&](int, const Vector& logits) {
      float old_max = max;
#pragma unroll
      for (int i = 0; i < kVector; i++) {
        max = fmaxf(max, logits[i]);
      }
      sum *= weight(old_max);
#pragma unroll
      for (int i = 0; i < kVector; i++) {
        sum += weight(logits[i]);
      }
    });
    float own_max = max;
    max = reduce_block<kVocabularyThreads>(own_max, Max());
    sum = reduce_block<kVocabularyThreads>(sum * weight(own_max), Sum());
    lse = max / temperature + logf(sum);
  }

  // A probability, relative to the largest.
  INLINE float weight(float logit) const { return power_of_two((logit - max) * sharpness); }

  INLINE float logprob(float logit) const { return logit / temperature - lse; }
};
