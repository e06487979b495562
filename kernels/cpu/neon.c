// The kernels for NEON: 32 registers of 4 lanes.
#include "prelude.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#define LANES 4
#define MATMUL_ROWS 12
#define PRODUCT_VECTORS 4
DEFINE_VECTOR_TYPES();

INLINE vec splat(float x) {
  return vdupq_n_f32(x);
}
INLINE vec fused(vec a, vec b, vec c) {
  return vfmaq_f32(c, a, b);
}
INLINE vec fused_into(vec a, vec b, vec c) {
  return fused(a, b, c);
}
INLINE vec fused_from(const float* a, vec b, vec c) {
  return vfmaq_n_f32(c, b, *a);
}
INLINE vec square_root(vec x) {
  return vsqrtq_f32(x);
}
INLINE vec zip_low(vec a, vec b) {
  return vzip1q_f32(a, b);
}
INLINE vec zip_high(vec a, vec b) {
  return vzip2q_f32(a, b);
}

// Neither of NEON's maximum instructions treats NaN as x86 does.
INLINE vec larger(vec a, vec b) {
  return vbslq_f32(vcgtq_f32(a, b), a, b);
}

INLINE vec load_few(const float* src, long count) {
  return (vec){count > 0 ? src[0] : 0, count > 1 ? src[1] : 0, count > 2 ? src[2] : 0, 0};
}

INLINE void store_few(float* dst, vec x, long count) {
  UNROLLED for (int i = 0; i < LANES - 1; i++) {
    if (i < count) {
      dst[i] = x[i];
    }
  }
}

#include "kernels.h"

// Every arm64 processor has NEON.
const struct kernels* cpu_neon_kernels(void) {
  return &all_kernels;
}
#else
const struct kernels* cpu_neon_kernels(void) {
  return NULL;
}
#endif
