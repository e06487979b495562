// The loops of QuantizeNF4, in C because its compilers use vectors for them.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { NF4_BLOCK = 64, NF4_BOUNDS = 15 };

// Compares bits, which puts NaN above all numbers.
static inline float largest_magnitude(const float* values) {
  int32_t largest = 0;
  for (int i = 0; i < NF4_BLOCK; i++) {
    int32_t bits;
    memcpy(&bits, values + i, sizeof bits);
    bits &= INT32_MAX;
    largest = bits > largest ? bits : largest;
  }
  float magnitude;
  memcpy(&magnitude, &largest, sizeof magnitude);
  return magnitude;
}

// A weight's code is the number of bounds below it.
static inline void encode_block(uint8_t* codes, const float* values, float scale, const float* bounds) {
  const float smallest_divisor = 1e-38f;  // keeps the reciprocal finite
  const float reciprocal = 1 / (scale > smallest_divisor ? scale : smallest_divisor);
  int32_t counts[NF4_BLOCK];
  for (int i = 0; i < NF4_BLOCK; i++) {
    int32_t count = 0;
#pragma GCC unroll 15
    for (int bound = 0; bound < NF4_BOUNDS; bound++) {
      count += values[i] * reciprocal > bounds[bound];
    }
    counts[i] = count;
  }
  for (int i = 0; i < NF4_BLOCK / 2; i++) {
    codes[i] = (uint8_t)(counts[2 * i] | counts[2 * i + 1] << 4);
  }
}

static inline void quantize_blocks(uint8_t* codes, uint8_t* scales, const float* values, size_t blocks,
                                   const float* levels) {
  float bounds[NF4_BOUNDS];
  for (int i = 0; i < NF4_BOUNDS; i++) {
    bounds[i] = (levels[i] + levels[i + 1]) / 2;
  }
  for (size_t block = 0; block < blocks; block++) {
    const float scale = largest_magnitude(values + block * NF4_BLOCK);
    memcpy(scales + block * sizeof scale, &scale, sizeof scale);
    encode_block(codes + block * NF4_BLOCK / 2, values + block * NF4_BLOCK, scale, bounds);
  }
}

#ifdef __x86_64__
__attribute__((target("avx2"), flatten)) static void quantize_blocks_avx2(uint8_t* codes, uint8_t* scales,
                                                                          const float* values, size_t blocks,
                                                                          const float* levels) {
  quantize_blocks(codes, scales, values, blocks, levels);
}
#endif

static inline void quantize_nf4(uint8_t* codes, uint8_t* scales, const float* values, size_t blocks,
                                const float* levels) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    quantize_blocks_avx2(codes, scales, values, blocks, levels);
    return;
  }
#endif
  quantize_blocks(codes, scales, values, blocks, levels);
}
