// The kernels for AVX-512: 32 registers of 16 lanes.
#include "prelude.h"

#if defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx512f,avx512dq,avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx512f,avx512dq,avx2,fma")
#endif

#define LANES 16
#define MATMUL_ROWS 14
#define PACKED_ROWS 8
#define PACKED_STRIPS 2
#define PRODUCT_VECTORS 4
DEFINE_VECTOR_TYPES();

INLINE vec splat(float x) {
  return _mm512_set1_ps(x);
}
INLINE vec fused(vec a, vec b, vec c) {
  return _mm512_fmadd_ps(a, b, c);
}
INLINE vec larger(vec a, vec b) {
  return _mm512_max_ps(a, b);
}
INLINE vec square_root(vec x) {
  return _mm512_sqrt_ps(x);
}
INLINE vec load_few(const float* src, long count) {
  check_floats(src, count);
  return _mm512_maskz_loadu_ps((1u << count) - 1, src);
}
INLINE void store_few(float* dst, vec x, long count) {
  check_floats(dst, count);
  _mm512_mask_storeu_ps(dst, (1u << count) - 1, x);
}

// In assembly, because in an unrolled loop compilers move the sums from register to register.
INLINE vec fused_into(vec a, vec b, vec c) {
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(b), "v"(a));
  return c;
}

// In assembly, because compilers load a factor that is used twice into a register first.
INLINE vec fused_from(const float* a, vec b, vec c) {
  check_floats(a, 1);
  __asm__("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(c) : "v"(b), "m"(*a));
  return c;
}

INLINE vec zip_low(vec a, vec b) {
  return _mm512_permutex2var_ps(a, (__m512i)(words){0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23},
                                b);
}

INLINE vec zip_high(vec a, vec b) {
  return _mm512_permutex2var_ps(
      a, (__m512i)(words){8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31}, b);
}

INLINE words load_bytes(const uint8_t* src) {
  return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i*)src));
}

struct levels {
  vec all;
};

INLINE struct levels load_levels(const float* src) {
  return (struct levels){_mm512_loadu_ps(src)};
}

INLINE void look_up(vec dst[4], const uint8_t* src, int shift, struct levels l) {
  UNROLLED for (int i = 0; i < 4; i++) {
    dst[i] = _mm512_permutexvar_ps((__m512i)((words)_mm512_loadu_si512(src) >> (8 * i + shift)), l.all);
  }
}

#include "kernels.h"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const struct kernels* cpu_avx512_kernels(void) {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") ? &all_kernels : NULL;
}
#else
const struct kernels* cpu_avx512_kernels(void) {
  return NULL;
}
#endif
