// Choosing each row's experts, and adding up their results.
#pragma once

#include "rows.h"

INLINE int32_t* choices_of(struct tensor choices, long row) {
  return (int32_t*)choices.addr + row * choices.stride;
}

INLINE float router_logit(const float* logits, long expert) {
  return isnan(logits[expert]) ? -INFINITY : logits[expert];
}

// Inserts each expert into the sorted list of the best so far, behind its equals.
static void choose_experts(int32_t* choices, long active, const float* logits, long experts) {
  for (long expert = 0; expert < experts; expert++) {
    long place = least(expert, active);
    for (; place > 0 && router_logit(logits, expert) > router_logit(logits, choices[place - 1]); place--) {
      if (place < active) {
        choices[place] = choices[place - 1];
      }
    }
    if (place < active) {
      choices[place] = expert;
    }
  }
}

// Sets every expert's probability. With normalise, those that were not chosen get zero.
static void router_softmax(float* dst, const struct router* r, long row) {
  const float* logits = row_of(r->logits, row);
  const int32_t* choices = choices_of(r->choices, row);
  long experts = r->logits.cols;
  for (long expert = 0; expert < experts; expert++) {
    dst[expert] = r->normalise ? -INFINITY : router_logit(logits, expert);
  }
  for (long i = 0; i < r->choices.cols; i++) {
    dst[choices[i]] = router_logit(logits, choices[i]);
  }
  float top = largest(dst, experts);
  for (long i = 0; i < experts; i += LANES) {
    store_upto(dst + i, exponential(load_upto(dst + i, experts - i) - top), experts - i);
  }
  float total = 0;
  for (long expert = 0; expert < experts; expert++) {
    total += dst[expert];
  }
  for (long expert = 0; expert < experts; expert++) {
    dst[expert] /= total;
  }
}

static void route_row(const void* argument, long row) {
  const struct route_call* call = argument;
  const struct router* r = &call->router;
  int32_t* choices = choices_of(r->choices, row);
  choose_experts(choices, r->choices.cols, row_of(r->logits, row), r->logits.cols);
  float probabilities[MAX_EXPERTS];
  router_softmax(probabilities, r, row);
  for (long i = 0; i < r->choices.cols; i++) {
    row_of(call->weights, row)[i] = probabilities[choices[i]];
  }
}

// A counting sort, which keeps each expert's slots in the order of the rows.
static void group_slots(struct routing* r, struct tensor choices) {
  int32_t next[MAX_EXPERTS] = {0};
  for (long i = 0; i < choices.rows * choices.cols; i++) {
    next[choices_of(choices, 0)[i]]++;
  }
  r->starts[0] = 0;
  for (long expert = 0; expert < r->experts; expert++) {
    r->starts[expert + 1] = r->starts[expert] + next[expert];
    next[expert] = r->starts[expert];
  }
  for (long row = 0; row < choices.rows; row++) {
    for (long i = 0; i < choices.cols; i++) {
      r->slots[next[choices_of(choices, row)[i]]++] = (struct slot){row, i};
    }
  }
}

static void route(struct pool* pool, const void* argument) {
  const struct route_call* call = argument;
  for_each_row(pool, route_row, call, call->weights.rows, call->router.logits.cols * LINE_FLOATS);
  group_slots(call->routing, call->router.choices);
}

static void route_backward_row(const void* argument, long row) {
  const struct route_backward_call* call = argument;
  const struct router* r = &call->router;
  const int32_t* choices = choices_of(r->choices, row);
  const float* dweights = row_of(call->dweights, row);
  float probabilities[MAX_EXPERTS];
  router_softmax(probabilities, r, row);
  float mean = 0;
  for (long i = 0; i < r->choices.cols; i++) {
    mean += probabilities[choices[i]] * dweights[i];
  }
  float* dlogits = row_of(call->dlogits, row);
  scale_floats(dlogits, probabilities, -mean, r->logits.cols);
  for (long i = 0; i < r->choices.cols; i++) {
    dlogits[choices[i]] = probabilities[choices[i]] * (dweights[i] - mean);
  }
}

static void route_backward(struct pool* pool, const void* argument) {
  const struct route_backward_call* call = argument;
  for_each_row(pool, route_backward_row, call, call->dlogits.rows, call->dlogits.cols * LINE_FLOATS);
}

static void combine_row(const void* argument, long row) {
  const struct combine_call* call = argument;
  long width = call->dst.cols;
  float* dst = row_of(call->dst, row);
  memset(dst, 0, width * sizeof(float));
  for (long i = 0; i * width < call->slots.cols; i++) {
    float weight = call->weights.addr != 0 ? row_of(call->weights, row)[i] : 1;
    const float* slot = row_of(call->slots, row) + i * width;
    for (long col = 0; col < width; col++) {
      dst[col] =
          fmaf(weight, slot[col], dst[col]);  // the contract fixes these bits, for portable kernels too
    }
  }
}

static void combine(struct pool* pool, const void* argument) {
  const struct combine_call* call = argument;
  for_each_row(pool, combine_row, call, call->dst.rows, call->slots.cols);
}

static void combine_backward_row(const void* argument, long row) {
  const struct combine_backward_call* call = argument;
  long width = call->ddst.cols;
  const float* ddst = row_of(call->ddst, row);
  for (long i = 0; i < call->weights.cols; i++) {
    row_of(call->dweights, row)[i] = dot(ddst, row_of(call->slots, row) + i * width, width);
    scale_floats(row_of(call->dslots, row) + i * width, ddst, row_of(call->weights, row)[i], width);
  }
}

static void combine_backward(struct pool* pool, const void* argument) {
  const struct combine_backward_call* call = argument;
  for_each_row(pool, combine_backward_row, call, call->ddst.rows, call->slots.cols);
}
