// The gated activation of the feed-forward block.
#pragma once

#include "rows.h"

INLINE vec sigmoid(vec x) {
  return 1 / (1 + exponential(-x));
}

static void swiglu_row(const void* argument, long row) {
  const struct swiglu_call* call = argument;
  long width = call->dst.cols;
  const float* src = row_of(call->gate_up, row);
  float* dst = row_of(call->dst, row);
  for (long i = 0; i < width; i += LANES) {
    vec gate = load_upto(src + i, width - i);
    vec up = load_upto(src + width + i, width - i);
    store_upto(dst + i, gate * sigmoid(gate) * up, width - i);
  }
}

static void swiglu(struct pool* pool, const void* argument) {
  const struct swiglu_call* call = argument;
  for_each_row(pool, swiglu_row, call, call->dst.rows, call->gate_up.cols);
}

static void swiglu_backward_row(const void* argument, long row) {
  const struct swiglu_backward_call* call = argument;
  long width = call->ddst.cols;
  const float* src = row_of(call->gate_up, row);
  const float* ddst = row_of(call->ddst, row);
  float* dsrc = row_of(call->dgate_up, row);
  for (long i = 0; i < width; i += LANES) {
    vec gate = load_upto(src + i, width - i);
    vec up = load_upto(src + width + i, width - i);
    vec open = sigmoid(gate);
    vec passed = load_upto(ddst + i, width - i) * open;
    store_upto(dsrc + i, passed * up * fused(gate, 1 - open, splat(1)), width - i);
    store_upto(dsrc + width + i, passed * gate, width - i);
  }
}

static void swiglu_backward(struct pool* pool, const void* argument) {
  const struct swiglu_backward_call* call = argument;
  for_each_row(pool, swiglu_backward_row, call, call->ddst.rows, call->gate_up.cols);
}
