// The gated activation of the feed-forward block.
#pragma once

#include "rows.h"

INLINE vec sigmoid(vec x) {
  return 1 / (1 + exponential(-x));
}

// NaN stays NaN.
INLINE vec at_most(vec x, float limit) {
  return choose(x > splat(limit), splat(limit), x);
}

INLINE vec clamp(vec x, float limit) {
  return at_most(choose(x < splat(-limit), splat(-limit), x), limit);
}

INLINE vec activation(vec gate, vec up, struct gate g) {
  if (g.limit == 0) {
    return gate * sigmoid(gate) * up;
  }
  gate = at_most(gate, g.limit);
  return gate * sigmoid(gate * g.sharpness) * (clamp(up, g.limit) + 1);
}

struct gate_gradients {
  vec dgate, dup;
};

INLINE struct gate_gradients activation_backward(vec ddst, vec gate, vec up, struct gate g) {
  if (g.limit == 0) {
    vec open = sigmoid(gate);
    vec passed = ddst * open;
    return (struct gate_gradients){passed * up * fused(gate, 1 - open, splat(1)), passed * gate};
  }
  vec limit = splat(g.limit);
  vec held = at_most(gate, g.limit);
  vec open = sigmoid(held * g.sharpness);
  vec passed = ddst * open;
  vec dgate = passed * (clamp(up, g.limit) + 1) * fused(held * g.sharpness, 1 - open, splat(1));
  return (struct gate_gradients){or_zero(~(gate > limit), dgate),
                                 or_zero(~((up > limit) | (up < -limit)), passed * held)};
}

static void swiglu_row(const void* argument, long row) {
  const struct swiglu_call* call = argument;
  struct gate g = call->gate;
  long width = call->dst.cols / g.slots;
  for (long slot = 0; slot < g.slots; slot++) {
    const float* src = row_of(call->gate_up, row) + 2 * slot * width;
    float* dst = row_of(call->dst, row) + slot * width;
    for (long i = 0; i < width; i += LANES) {
      vec gate = load_upto(src + i, width - i);
      vec up = load_upto(src + width + i, width - i);
      store_upto(dst + i, activation(gate, up, g), width - i);
    }
  }
}

static void swiglu(struct pool* pool, const void* argument) {
  const struct swiglu_call* call = argument;
  for_each_row(pool, swiglu_row, call, call->dst.rows, call->gate_up.cols);
}

static void swiglu_backward_row(const void* argument, long row) {
  const struct swiglu_backward_call* call = argument;
  struct gate g = call->gate;
  long width = call->ddst.cols / g.slots;
  for (long slot = 0; slot < g.slots; slot++) {
    const float* src = row_of(call->gate_up, row) + 2 * slot * width;
    const float* ddst = row_of(call->ddst, row) + slot * width;
    float* dsrc = row_of(call->dgate_up, row) + 2 * slot * width;
    for (long i = 0; i < width; i += LANES) {
      vec gate = load_upto(src + i, width - i);
      vec up = load_upto(src + width + i, width - i);
      struct gate_gradients d = activation_backward(load_upto(ddst + i, width - i), gate, up, g);
      store_upto(dsrc + i, d.dgate, width - i);
      store_upto(dsrc + width + i, d.dup, width - i);
    }
  }
}

static void swiglu_backward(struct pool* pool, const void* argument) {
  const struct swiglu_backward_call* call = argument;
  for_each_row(pool, swiglu_backward_row, call, call->ddst.rows, call->gate_up.cols);
}
