// Log-sum-exp over the vocabulary.
//
// Runs of LOGIT_RUN weights are summed in fp32 and the runs in fp64, because an fp32 sum that holds the
// likeliest token would drop the long tail one term at a time.
#pragma once

#include "rows.h"

#define LOGIT_RUN 256

struct pick {
  int32_t token;
  float temperature;
};

// A row of logits, in which a token weighs exp((logit - peak) * coldness).
struct distribution {
  const float* logits;
  long count;
  float coldness;  // 1 / temperature
  float peak;
};

static struct distribution distribution_of(struct tensor logits, long row, float temperature) {
  const float* values = row_of(logits, row);
  return (struct distribution){values, logits.cols, 1 / temperature, largest(values, logits.cols)};
}

// Sets the weights of the run that starts at `first`, with zero for logits below floor, and returns their
// sum.
static float weigh_run(float* weights, const struct distribution* d, long first, float floor) {
  const float* logits = d->logits + first;
  long count = least(LOGIT_RUN, d->count - first);
  float peak = d->peak;
  float coldness = d->coldness;
  vec sums[SUM_VECTORS] = {0};
  for (long start = 0; start < count; start += SUM_LANES) {
    UNROLLED for (int v = 0; v < SUM_VECTORS; v++) {
      long i = start + v * LANES;
      vec x = load_upto(logits + i, count - i);
      vec weight = or_zero(~(x < splat(floor)), exponential((x - peak) * coldness));
      if (count - i < LANES) {
        weight = or_zero(lanes_below(count - i), weight);
      }
      store(weights + i, weight);
      sums[v] += weight;
    }
  }
  return fold_sums(sums);
}

static double total_weight(const struct distribution* d, float floor) {
  float weights[LOGIT_RUN];
  double total = 0;
  for (long first = 0; first < d->count; first += LOGIT_RUN) {
    total += weigh_run(weights, d, first, floor);
  }
  return total;
}

static float logprob(const struct distribution* d, double total, long token) {
  return ((double)d->logits[token] - d->peak) * d->coldness - log(total);
}

static float log_sum_exp(const struct distribution* d, double total) {
  return (double)d->peak * d->coldness + log(total);
}

// Sets dst, which may alias logits, to factor times each token's probability.
static void scale_softmax(float* dst, const float* logits, long count, float coldness, float lse,
                          float factor) {
  for (long i = 0; i < count; i += LANES) {
    vec probability = exponential(fused(load_upto(logits + i, count - i), splat(coldness), splat(-lse)));
    store_upto(dst + i, probability * factor, count - i);
  }
}

static void logprobs_row(const void* argument, long row) {
  const struct logprobs_call* call = argument;
  struct pick pick = ((const struct pick*)call->picks.addr)[row];
  struct distribution d = distribution_of(call->logits, row, pick.temperature);
  double total = total_weight(&d, -INFINITY);
  *row_of(call->lse, row) = log_sum_exp(&d, total);
  *row_of(call->logp, row) = logprob(&d, total, pick.token);
}

static void logprobs(struct pool* pool, const void* argument) {
  const struct logprobs_call* call = argument;
  for_each_row(pool, logprobs_row, call, call->logits.rows, call->logits.cols);
}

static void logprobs_backward_row(const void* argument, long row) {
  const struct logprobs_backward_call* call = argument;
  struct pick pick = ((const struct pick*)call->picks.addr)[row];
  const float* logits = row_of(call->logits, row);
  float* dlogits = row_of(call->dlogits, row);
  float coldness = 1 / pick.temperature;
  scale_softmax(dlogits, logits, call->logits.cols, coldness, *row_of(call->lse, row), -coldness);
  dlogits[pick.token] += coldness;
}

static void logprobs_backward(struct pool* pool, const void* argument) {
  const struct logprobs_backward_call* call = argument;
  for_each_row(pool, logprobs_backward_row, call, call->logits.rows, call->logits.cols);
}

static struct range picks_of_row(struct tensor ends, long row) {
  const int32_t* end = (const int32_t*)ends.addr + row;
  return (struct range){row == 0 ? 0 : end[-1], end[0]};
}

static void multi_logprobs_row(const void* argument, long row) {
  const struct multi_logprobs_call* call = argument;
  const struct pick* picks = (const struct pick*)call->picks.addr;
  struct range own = picks_of_row(call->ends, row);
  struct distribution d = distribution_of(call->logits, row, picks[own.first].temperature);
  double total = total_weight(&d, -INFINITY);
  for (long i = own.first; i < own.end; i++) {
    *row_of(call->logp, i) = logprob(&d, total, picks[i].token);
  }
}

static void multi_logprobs(struct pool* pool, const void* argument) {
  const struct multi_logprobs_call* call = argument;
  for_each_row(pool, multi_logprobs_row, call, call->logits.rows, call->logits.cols);
}

static void multi_logprobs_backward_row(const void* argument, long row) {
  const struct multi_logprobs_backward_call* call = argument;
  const struct pick* picks = (const struct pick*)call->picks.addr;
  struct range own = picks_of_row(call->ends, row);
  struct distribution d = distribution_of(call->logits, row, picks[own.first].temperature);
  float lse = log_sum_exp(&d, total_weight(&d, -INFINITY));
  double weight = 0;
  for (long i = own.first; i < own.end; i++) {
    weight += *row_of(call->weights, i);
  }
  float* dlogits = row_of(call->dlogits, row);
  scale_softmax(dlogits, d.logits, d.count, d.coldness, lse, -weight * d.coldness);
  memset(dlogits + d.count, 0, (call->dlogits.cols - d.count) * sizeof(float));
  for (long i = own.first; i < own.end; i++) {
    dlogits[picks[i].token] += *row_of(call->weights, i) * d.coldness;
  }
}

static void multi_logprobs_backward(struct pool* pool, const void* argument) {
  const struct multi_logprobs_backward_call* call = argument;
  for_each_row(pool, multi_logprobs_backward_row, call, call->logits.rows, call->logits.cols);
}
