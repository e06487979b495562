// Drawing tokens. Top-k and top-p find their thresholds digit by digit, without sorting.
#pragma once

#include "logprobs.h"

#define DIGIT_BITS 11
#define DIGIT_VALUES (1 << DIGIT_BITS)
#define SIGN_BIT 0x80000000u

struct draw {
  float temperature, top_p;
  int32_t top_k;
  float uniform;
};

// Returns an integer that sorts as x does.
INLINE uint32_t sort_key(float x) {
  uint32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits ^ (-(bits >> 31) | SIGN_BIT);
}

INLINE float from_sort_key(uint32_t key) {
  uint32_t bits = key & SIGN_BIT ? key & ~SIGN_BIT : ~key;
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

enum measure { BY_COUNT, BY_WEIGHT };

// Sets the digit at shift of each logit's key, or DIGIT_VALUES and more if the digits above it are not
// those of prefix. Returns whether any logit has that prefix.
static bool find_digits(uint32_t* digits, const float* logits, long count, uint32_t prefix, int shift) {
  uint32_t lowest = UINT32_MAX;
  for (long i = 0; i < count; i++) {
    digits[i] = (sort_key(logits[i]) - prefix) >> shift;
    lowest = digits[i] < lowest ? digits[i] : lowest;
  }
  return lowest < DIGIT_VALUES;
}

// Adds each token whose key starts with prefix to the bin of its next digit.
static void fill_bins(double* bins, const struct distribution* d, enum measure measure, uint32_t prefix,
                      int shift) {
  uint32_t digits[LOGIT_RUN];
  float weights[LOGIT_RUN];
  for (long first = 0; first < d->count; first += LOGIT_RUN) {
    long count = least(LOGIT_RUN, d->count - first);
    if (!find_digits(digits, d->logits + first, count, prefix, shift)) {
      continue;
    }
    if (measure == BY_WEIGHT) {
      weigh_run(weights, d, first, -INFINITY);
    }
    for (long i = 0; i < count; i++) {
      if (digits[i] < DIGIT_VALUES) {
        bins[digits[i]] += measure == BY_WEIGHT ? weights[i] : 1;
      }
    }
  }
}

// Returns the largest logit such that the tokens which reach it measure at least `needed`.
static float threshold(const struct distribution* d, enum measure measure, double needed) {
  uint32_t prefix = 0;
  for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
    double bins[DIGIT_VALUES] = {0};
    fill_bins(bins, d, measure, prefix, shift);
    // If rounding leaves the bins short of what is needed, the lowest one that holds anything is taken.
    uint32_t digit = 0;
    double above = 0;
    for (long i = DIGIT_VALUES - 1; i >= 0; i--) {
      if (bins[i] > 0) {
        needed -= above;
        above = bins[i];
        digit = i;
        if (above >= needed) {
          break;
        }
      }
    }
    prefix |= digit << shift;
  }
  return from_sort_key(prefix);
}

static long first_largest(const struct distribution* d) {
  for (long token = 0; token < d->count; token++) {
    if (d->logits[token] == d->peak) {
      return token;
    }
  }
  return 0;
}

// Returns the first token at which the running weight of the logits that reach floor exceeds target.
static long token_at(const struct distribution* d, float floor, double target) {
  float weights[LOGIT_RUN];
  double before = 0;
  for (long first = 0; first < d->count; first += LOGIT_RUN) {
    double after = before + weigh_run(weights, d, first, floor);
    if (after > target) {
      long token = first;
      for (long i = 0; i < least(LOGIT_RUN, d->count - first) && before <= target; i++) {
        before += weights[i];
        token = weights[i] > 0 ? first + i : token;
      }
      return token;
    }
    before = after;
  }
  return first_largest(d);  // the weights are NaN
}

static long draw_token(const struct distribution* d, struct draw draw, double total) {
  float floor = -INFINITY;
  if (draw.top_k > 0 && draw.top_k < d->count) {
    floor = threshold(d, BY_COUNT, draw.top_k);
    total = total_weight(d, floor);
  }
  if (draw.top_p < 1) {
    floor = fmaxf(floor, threshold(d, BY_WEIGHT, draw.top_p * total));
    total = total_weight(d, floor);
  }
  return token_at(d, floor, draw.uniform * total);
}

static void sample_row(const void* argument, long row) {
  const struct sample_call* call = argument;
  struct draw draw = ((const struct draw*)call->draws.addr)[row];
  bool greedy = draw.temperature == 0;
  struct distribution d = distribution_of(call->logits, row, greedy ? 1 : draw.temperature);
  double total = total_weight(&d, -INFINITY);
  long token = greedy ? first_largest(&d) : draw_token(&d, draw, total);
  ((int32_t*)call->tokens.addr)[row] = token;
  *row_of(call->logp, row) = logprob(&d, total, token);
}

static void sample(struct pool* pool, const void* argument) {
  const struct sample_call* call = argument;
  for_each_row(pool, sample_row, call, call->logits.rows, call->logits.cols);
}
