// The kernels for AVX2 with FMA: 16 registers of 8 lanes.
#include "prelude.h"

#if defined(__x86_64__)
#include <immintrin.h>

#if defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

#define LANES 8
#define MATMUL_ROWS 6
#define PRODUCT_VECTORS 2
DEFINE_VECTOR_TYPES();

INLINE vec splat(float x) {
  return _mm256_set1_ps(x);
}
INLINE vec fused(vec a, vec b, vec c) {
  return _mm256_fmadd_ps(a, b, c);
}
INLINE vec larger(vec a, vec b) {
  return _mm256_max_ps(a, b);
}
INLINE vec fused_into(vec a, vec b, vec c) {
  return fused(a, b, c);
}
INLINE vec fused_from(const float* a, vec b, vec c) {
  return fused(splat(*a), b, c);
}
INLINE vec square_root(vec x) {
  return _mm256_sqrt_ps(x);
}

INLINE __m256i first_lanes(int count) {
  return (__m256i)((mask){0, 1, 2, 3, 4, 5, 6, 7} < count);
}
INLINE vec load_few(const float* src, long count) {
  check_floats(src, count);
  return _mm256_maskload_ps(src, first_lanes(count));
}
INLINE void store_few(float* dst, vec x, long count) {
  check_floats(dst, count);
  _mm256_maskstore_ps(dst, first_lanes(count), x);
}

INLINE vec zip_low(vec a, vec b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}

INLINE vec zip_high(vec a, vec b) {
  return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}

#include "kernels.h"

#if defined(__clang__)
#pragma clang attribute pop
#else
#pragma GCC pop_options
#endif

const struct kernels* cpu_avx2_kernels(void) {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &all_kernels : NULL;
}
#else
const struct kernels* cpu_avx2_kernels(void) {
  return NULL;
}
#endif
