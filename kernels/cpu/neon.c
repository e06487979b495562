// The kernels for NEON: 32 registers of 4 lanes.
#include "prelude.h"

#if defined(__aarch64__)
#include <arm_neon.h>

#define LANES 4
#define MATMUL_ROWS 12
#define PACKED_ROWS 8
#define PACKED_STRIPS 1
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

INLINE words load_bytes(const uint8_t* src) {
  return (words){src[0], src[1], src[2], src[3]};
}

// Each byte of the levels has a table of its own.
struct levels {
  uint8x16x4_t bytes;
};

INLINE struct levels load_levels(const float* src) {
  return (struct levels){vld4q_u8((const uint8_t*)src)};
}

INLINE void look_up(vec dst[4], const uint8_t* src, int shift, struct levels l) {
  uint8x16_t by_byte = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  uint8x16_t codes = (uint8x16_t)((words)vqtbl1q_u8(vld1q_u8(src), by_byte) >> shift & 0x0f0f0f0f);
  uint8x16x2_t low = vzipq_u8(vqtbl1q_u8(l.bytes.val[0], codes), vqtbl1q_u8(l.bytes.val[1], codes));
  uint8x16x2_t high = vzipq_u8(vqtbl1q_u8(l.bytes.val[2], codes), vqtbl1q_u8(l.bytes.val[3], codes));
  UNROLLED for (int i = 0; i < 2; i++) {
    dst[2 * i] = (vec)vzip1q_u16((uint16x8_t)low.val[i], (uint16x8_t)high.val[i]);
    dst[2 * i + 1] = (vec)vzip2q_u16((uint16x8_t)low.val[i], (uint16x8_t)high.val[i]);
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
