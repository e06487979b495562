// RMSNorm, with the residual addition before it.
#pragma once

#include "rows.h"

INLINE float inverse_rms(const float* x, long count, float eps) {
  return 1 / sqrtf(dot(x, x, count) / count + eps);
}

// dst may be x.
static void normalize(float* dst, const float* x, const float* weight, long count, float eps) {
  float scale = inverse_rms(x, count, eps);
  for (long i = 0; i < count; i += LANES) {
    store_upto(dst + i, load_upto(x + i, count - i) * scale * load_upto(weight + i, count - i), count - i);
  }
}

// Sets dx, or adds to it. dx may be dy.
static void normalize_backward(float* dx, const float* dy, const float* x, const float* weight, long count,
                               float eps, bool add) {
  vec sums[SUM_VECTORS] = {0};
  for (long start = 0; start < count; start += SUM_LANES) {
    UNROLLED for (int v = 0; v < SUM_VECTORS; v++) {
      long i = start + v * LANES;
      vec weighted = load_upto(dy + i, count - i) * load_upto(weight + i, count - i);
      sums[v] = fused(weighted, load_upto(x + i, count - i), sums[v]);
    }
  }
  float scale = inverse_rms(x, count, eps);
  float along_x = fold_sums(sums) * scale * scale / count;
  for (long i = 0; i < count; i += LANES) {
    vec weighted = load_upto(dy + i, count - i) * load_upto(weight + i, count - i);
    vec across = fused(load_upto(x + i, count - i), splat(-along_x), weighted);
    store_upto(dx + i, fused(across, splat(scale), add ? load_upto(dx + i, count - i) : splat(0)), count - i);
  }
}

static void norm_row(const void* argument, long row) {
  const struct norm_call* call = argument;
  const float* x = row_of(call->x, row);
  if (call->delta.addr != 0) {
    add_floats(row_of(call->sum, row), x, row_of(call->delta, row), call->x.cols);
    x = row_of(call->sum, row);
  }
  normalize(row_of(call->dst, row), x, row_of(call->weight, 0), call->x.cols, call->eps);
}

static void norm(struct pool* pool, const void* argument) {
  const struct norm_call* call = argument;
  for_each_row(pool, norm_row, call, call->x.rows, call->x.cols);
}

static void norm_backward_row(const void* argument, long row) {
  const struct norm_backward_call* call = argument;
  normalize_backward(row_of(call->dsum, row), row_of(call->ddst, row), row_of(call->sum, row),
                     row_of(call->weight, 0), call->sum.cols, call->eps, true);
}

static void norm_backward(struct pool* pool, const void* argument) {
  const struct norm_backward_call* call = argument;
  for_each_row(pool, norm_backward_row, call, call->sum.rows, call->sum.cols);
}
