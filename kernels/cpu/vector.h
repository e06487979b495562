// Vector helpers whose results are the same for any number of lanes.
#pragma once

#include "prelude.h"

// A sum along a row keeps SUM_LANES partial sums, in SUM_VECTORS registers: element i goes to sum
// i % SUM_LANES. They are then folded in halves: i with i + 8, then with i + 4, i + 2 and i + 1.
#define SUM_LANES 16
#define SUM_VECTORS (SUM_LANES / LANES)

#define LINE_FLOATS 16  // in a cache line

INLINE long least(long a, long b) {
  return a < b ? a : b;
}
INLINE long most(long a, long b) {
  return a > b ? a : b;
}
INLINE long divide_up(long n, long step) {
  return (n + step - 1) / step;
}
INLINE long round_up(long n, long step) {
  return divide_up(n, step) * step;
}

INLINE vec load(const void* src) {
  vec x;
  memcpy(&x, src, sizeof x);
  return x;
}

INLINE void store(void* dst, vec x) {
  memcpy(dst, &x, sizeof x);
}

// Loads the lanes below count, which may be any number, and sets the others to zero.
INLINE vec load_upto(const float* src, long count) {
  return __builtin_expect(count >= LANES, 1) ? load(src) : load_few(src, most(count, 0));
}

INLINE void store_upto(float* dst, vec x, long count) {
  if (__builtin_expect(count >= LANES, 1)) {
    store(dst, x);
  } else {
    store_few(dst, x, most(count, 0));
  }
}

INLINE mask lanes_below(long count) {
  static const float numbers[SUM_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(numbers) < splat(count);
}

INLINE vec or_zero(mask keep, vec x) {
  return (vec)(keep & (mask)x);
}
INLINE vec choose(mask first, vec a, vec b) {
  return (vec)((first & (mask)a) | (~first & (mask)b));
}

// Folds SUM_VECTORS registers of partial sums into one. It overwrites them.
INLINE vec fold_vectors(vec* sums) {
  UNROLLED for (int half = SUM_VECTORS / 2; half > 0; half /= 2) {
    UNROLLED for (int i = 0; i < half; i++) {
      sums[i] += sums[i + half];
    }
  }
  return sums[0];
}

INLINE float fold_sums(vec* sums) {
  vec x = fold_vectors(sums);
  UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
    x = zip_low(x, x) + zip_high(x, x);
  }
  return x[0];
}

// Returns in lane i the folded lanes of x[i], for LANES registers. It overwrites them.
INLINE vec fold_each(vec* x) {
  UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
    UNROLLED for (int i = 0; i < half; i++) {
      x[i] = zip_low(x[i], x[i + half]) + zip_high(x[i], x[i + half]);
    }
  }
  return x[0];
}

// Transposes LANES registers in place.
INLINE void transpose(vec* x) {
  UNROLLED for (int round = 1; round < LANES; round *= 2) {
    vec zipped[LANES];
    UNROLLED for (int i = 0; i < LANES / 2; i++) {
      zipped[2 * i] = zip_low(x[i], x[i + LANES / 2]);
      zipped[2 * i + 1] = zip_high(x[i], x[i + LANES / 2]);
    }
    UNROLLED for (int i = 0; i < LANES; i++) {
      x[i] = zipped[i];
    }
  }
}

// Returns e^x to a few units in the last place: 0 below -87, e^88 above 88, and NaN for NaN.
INLINE vec exponential(vec x) {
  const float rounder = 0x1.8p23f + 127;  // adding it leaves a biased exponent in the lowest bits
  const float ln2_high = 0x1.62e4p-1f;
  const float ln2_low = 0x1.7f7d1cp-20f;
  mask vanishes = x < splat(-87);
  x = choose(x > splat(88), splat(88), x);
  vec rounded = fused(x, splat(0x1.715476p0f), splat(rounder));
  vec twos = rounded - rounder;
  vec rest = fused(twos, splat(-ln2_low), fused(twos, splat(-ln2_high), x));
  vec series = fused(splat(1.0f / 5040), rest, splat(1.0f / 720));
  series = fused(series, rest, splat(1.0f / 120));
  series = fused(series, rest, splat(1.0f / 24));
  series = fused(series, rest, splat(1.0f / 6));
  series = fused(series, rest, splat(0.5f));
  series = fused(series, rest, splat(1));
  series = fused(series, rest, splat(1));
  return or_zero(~vanishes, series * (vec)((words)rounded << 23));
}

static inline float dot(const float* a, const float* b, long count) {
  vec sums[SUM_VECTORS] = {0};
  for (long start = 0; start < count; start += SUM_LANES) {
    UNROLLED for (int v = 0; v < SUM_VECTORS; v++) {
      long i = start + v * LANES;
      sums[v] = fused(load_upto(a + i, count - i), load_upto(b + i, count - i), sums[v]);
    }
  }
  return fold_sums(sums);
}

// Returns the largest of x that is not NaN, or minus infinity.
static inline float largest(const float* x, long count) {
  vec best = splat(-INFINITY);
  long i = 0;
  for (; i + LANES <= count; i += LANES) {
    best = larger(load(x + i), best);
  }
  best = larger(choose(lanes_below(count - i), load_few(x + i, count - i), best), best);
  UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {
    best = larger(zip_low(best, best), zip_high(best, best));
  }
  return best[0];
}

INLINE void copy_floats(float* dst, const float* src, long count) {
  for (long i = 0; i < count; i += LANES) {
    store_upto(dst + i, load_upto(src + i, count - i), count - i);
  }
}

INLINE void scale_floats(float* dst, const float* src, float scale, long count) {
  for (long i = 0; i < count; i += LANES) {
    store_upto(dst + i, load_upto(src + i, count - i) * scale, count - i);
  }
}

INLINE void add_floats(float* dst, const float* a, const float* b, long count) {
  for (long i = 0; i < count; i += LANES) {
    store_upto(dst + i, load_upto(a + i, count - i) + load_upto(b + i, count - i), count - i);
  }
}

// Adds scale * src to dst.
INLINE void add_scaled(float* dst, const float* src, float scale, long count) {
  for (long i = 0; i < count; i += LANES) {
    vec sum = fused(load_upto(src + i, count - i), splat(scale), load_upto(dst + i, count - i));
    store_upto(dst + i, sum, count - i);
  }
}
