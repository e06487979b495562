// The kernels for any processor, on the compiler's own vectors of 4 lanes.
#include "prelude.h"

#define LANES 4
#define MATMUL_ROWS 4
#define PACKED_ROWS 2
#define PACKED_STRIPS 1
#define PRODUCT_VECTORS 2
DEFINE_VECTOR_TYPES();

#if defined(__aarch64__)
#include <arm_neon.h>
INLINE vec fused(vec a, vec b, vec c) {
  return vfmaq_f32(c, a, b);
}
#else
// Rounds twice. Without the instruction, fmaf would be a library call for every lane.
INLINE vec fused(vec a, vec b, vec c) {
  return a * b + c;
}
#endif

INLINE vec splat(float x) {
  return (vec){x, x, x, x};
}
INLINE vec fused_into(vec a, vec b, vec c) {
  return fused(a, b, c);
}
INLINE vec fused_from(const float* a, vec b, vec c) {
  return fused(splat(*a), b, c);
}
INLINE vec square_root(vec x) {
  return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}
INLINE vec zip_low(vec a, vec b) {
  return (vec){a[0], b[0], a[1], b[1]};
}
INLINE vec zip_high(vec a, vec b) {
  return (vec){a[2], b[2], a[3], b[3]};
}

INLINE vec larger(vec a, vec b) {
  mask greater = a > b;
  return (vec)(((mask)a & greater) | ((mask)b & ~greater));
}

INLINE vec load_few(const float* src, long count) {
  vec x = {0};
  memcpy(&x, src, count * sizeof(float));
  return x;
}

INLINE void store_few(float* dst, vec x, long count) {
  memcpy(dst, &x, count * sizeof(float));
}

INLINE words load_bytes(const uint8_t* src) {
  return (words){src[0], src[1], src[2], src[3]};
}

struct levels {
  const float* all;
};

INLINE struct levels load_levels(const float* src) {
  return (struct levels){src};
}

INLINE void look_up(vec dst[4], const uint8_t* src, int shift, struct levels l) {
  UNROLLED for (int i = 0; i < 4; i++) {
    dst[i] = (vec){l.all[src[i] >> shift & 15], l.all[src[i + 4] >> shift & 15],
                   l.all[src[i + 8] >> shift & 15], l.all[src[i + 12] >> shift & 15]};
  }
}

#include "kernels.h"

const struct kernels* cpu_portable_kernels(void) {
  return &all_kernels;
}
