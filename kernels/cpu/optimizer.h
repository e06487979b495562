// Ops on an adapter's flat state.
#pragma once

#include "rows.h"

#define FLAT_RUN 16384  // elements that one call takes
#define FLAT_RUN_BYTES (FLAT_RUN * (long)sizeof(float))

static void copy_run(const void* argument, long index) {
  const struct copy_call* call = argument;
  long first = index * FLAT_RUN_BYTES;
  long bytes = least(FLAT_RUN_BYTES, call->bytes - first);
  if (call->src == 0) {
    memset((char*)call->dst + first, 0, bytes);
  } else {
    memmove((char*)call->dst + first, (const char*)call->src + first, bytes);
  }
}

static void copy(struct pool* pool, const void* argument) {
  const struct copy_call* call = argument;
  for_each_row(pool, copy_run, call, divide_up(call->bytes, FLAT_RUN_BYTES), FLAT_RUN);
}

static void sum_squares_share(const void* argument, long index) {
  const struct sum_squares_call* call = argument;
  const float* x = (const float*)call->x;
  const long run = 1024;  // short enough for fp32 to lose nothing that matters
  struct range own = share(call->count, SQUARE_SUMS, index);
  double sum = 0;
  for (long i = own.first; i < own.end; i += run) {
    sum += dot(x + i, x + i, least(run, own.end - i));
  }
  ((float*)call->dst)[index] = sum;
}

static void sum_squares(struct pool* pool, const void* argument) {
  const struct sum_squares_call* call = argument;
  for_each_row(pool, sum_squares_share, call, SQUARE_SUMS, call->count / SQUARE_SUMS + 1);
}

static void adamw_run(const void* argument, long index) {
  const struct adamw_call o = *(const struct adamw_call*)argument;
  float* weights = (float*)o.weights;
  float* moment1 = (float*)o.moment1;
  float* moment2 = (float*)o.moment2;
  float* grad = (float*)o.grad;
  float decay = 1 - (double)o.learning_rate * o.weight_decay;
  float step = o.learning_rate / o.correction1;
  float unbias = 1 / sqrt(o.correction2);
  long end = least((index + 1) * FLAT_RUN, o.count);
  for (long i = index * FLAT_RUN; i < end; i += LANES) {
    vec g = load_upto(grad + i, end - i) * o.grad_scale;
    vec mean = fused(load_upto(moment1 + i, end - i), splat(o.beta1), g * (1 - o.beta1));
    vec square = fused(load_upto(moment2 + i, end - i), splat(o.beta2), g * g * (1 - o.beta2));
    vec direction = mean / fused(square_root(square), splat(unbias), splat(o.eps));
    store_upto(weights + i, fused(direction, splat(-step), load_upto(weights + i, end - i) * decay), end - i);
    store_upto(moment1 + i, mean, end - i);
    store_upto(moment2 + i, square, end - i);
    store_upto(grad + i, splat(0), end - i);
  }
}

static void adamw(struct pool* pool, const void* argument) {
  const struct adamw_call* call = argument;
  for_each_row(pool, adamw_run, call, divide_up(call->count, FLAT_RUN), FLAT_RUN);
}
