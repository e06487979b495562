// Comes first in the file of each instruction set.
#pragma once

// A compiler that fused a product into a sum would do so differently for each instruction set, and in a
// loop's body and its tail. cgo refuses the command-line flag.
#if defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#else
#pragma GCC optimize("fp-contract=off")
#endif

#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "calls.h"

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#define UNROLLED _Pragma("GCC unroll 32")

// AddressSanitizer sees neither masked moves nor assembly, so for it their floats are also read one by one.
#if defined(SANITIZE)
NOINLINE void check_floats(const volatile float* x, long count) {
  for (long i = 0; i < count; i++) {
    (void)x[i];
  }
}
#else
#define check_floats(x, count)
#endif

// Sets tables[i][j] to byte i of level j.
INLINE void split_bytes(uint8_t tables[4][16], const float levels[16]) {
  for (int i = 0; i < 4; i++) {
    for (int j = 0; j < 16; j++) {
      tables[i][j] = ((const uint8_t*)levels)[4 * j + i];
    }
  }
}

// vec holds LANES floats, and words the same bits as integers. Comparing two vecs gives a mask.
#define DEFINE_VECTOR_TYPES()                                     \
  typedef float vec __attribute__((vector_size(4 * LANES)));      \
  typedef uint32_t words __attribute__((vector_size(4 * LANES))); \
  typedef int32_t mask __attribute__((vector_size(4 * LANES)))
