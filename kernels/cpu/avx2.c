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
#define PACKED_ROWS 4
#define PACKED_STRIPS 1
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

INLINE words load_bytes(const uint8_t* src) {
  return (words)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)src));
}

// A shuffle looks up 16 bytes, but only 8 floats. So each byte of the levels has a table of its own.
struct levels {
  __m256i bytes[4];
};

INLINE struct levels load_levels(const float* src) {
  uint8_t tables[4][16];
  split_bytes(tables, src);
  struct levels l;
  UNROLLED for (int i = 0; i < 4; i++) {
    l.bytes[i] = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i*)tables[i]));
  }
  return l;
}

INLINE void look_up(vec dst[4], const uint8_t* src, int shift, struct levels l) {
  __m256i by_byte =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
  words pairs = (words)_mm256_shuffle_epi8(_mm256_loadu_si256((const __m256i*)src), by_byte);
  __m256i codes = (__m256i)(pairs >> shift & 0x0f0f0f0f);
  __m256i bytes[4];
  UNROLLED for (int i = 0; i < 4; i++) {
    bytes[i] = _mm256_shuffle_epi8(l.bytes[i], codes);
  }
  __m256i low[2] = {_mm256_unpacklo_epi8(bytes[0], bytes[1]), _mm256_unpackhi_epi8(bytes[0], bytes[1])};
  __m256i high[2] = {_mm256_unpacklo_epi8(bytes[2], bytes[3]), _mm256_unpackhi_epi8(bytes[2], bytes[3])};
  UNROLLED for (int i = 0; i < 2; i++) {
    dst[2 * i] = (vec)_mm256_unpacklo_epi16(low[i], high[i]);
    dst[2 * i + 1] = (vec)_mm256_unpackhi_epi16(low[i], high[i]);
  }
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
