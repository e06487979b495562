// Rotary positions, and storing keys and values in their pages.
#pragma once

#include "norm.h"
#include "page.h"

// Turns by the angles in a row of the table, or back if direction is -1. dst may be x.
INLINE void rotate(float* dst, const float* x, const float* angles, long dim, float direction) {
  long half = dim / 2;
  for (long i = 0; i < half; i += LANES) {
    vec cosine = load(angles + i);
    vec sine = load(angles + half + i) * direction;
    vec first = load(x + i);
    vec second = load(x + half + i);
    store(dst + i, fused(first, cosine, -(second * sine)));
    store(dst + half + i, fused(second, cosine, first * sine));
  }
}

// Returns the norm's weight for a query or key head, counted along the row, or NULL.
INLINE const float* head_norm(const struct rope* rope, struct heads h, long head) {
  return (const float*)(head < h.query ? rope->query_norm.addr : rope->key_norm.addr);
}

static void store_in_page(const struct rope_call* call, long row) {
  struct heads h = call->forest->heads;
  long position = call->forest->rows[row].position;
  long page = page_at(call->forest, row, position);
  long slot = position % PAGE_SLOTS;
  const float* src = row_of(call->dst, row);
  for (long head = 0; head < h.kv; head++) {
    float* keys = page_keys(call->pages, page, head, h.dim);
    for (long d = 0; d < h.dim; d++) {
      keys[d * PAGE_SLOTS + slot] = src[key_column(h, head) + d];
    }
    copy_floats(page_values(call->pages, page, head, h.dim) + slot * h.dim, src + value_column(h, head),
                h.dim);
  }
}

static void rope_row(const void* argument, long row) {
  const struct rope_call* call = argument;
  struct heads h = call->forest->heads;
  const float* angles = row_of(call->rope.table, call->forest->rows[row].position);
  const float* src = row_of(call->qkv, row);
  float* dst = row_of(call->dst, row);
  for (long head = 0; head < h.query + h.kv; head++) {
    const float* x = src + head * h.dim;
    const float* weight = head_norm(&call->rope, h, head);
    if (weight != NULL) {
      normalize(dst + head * h.dim, x, weight, h.dim, call->rope.eps);
      x = dst + head * h.dim;
    }
    rotate(dst + head * h.dim, x, angles, h.dim, 1);
  }
  copy_floats(dst + value_column(h, 0), src + value_column(h, 0), h.kv * h.dim);
  store_in_page(call, row);
}

static void copy_page(const void* argument, long index) {
  const struct rope_call* call = argument;
  struct heads h = call->forest->heads;
  struct page_copy c = call->forest->copies[index];
  for (long head = 0; head < h.kv; head++) {
    float* to = page_keys(call->pages, c.to, head, h.dim) + c.first;
    const float* from = page_keys(call->pages, c.from, head, h.dim) + c.first;
    for (long d = 0; d < h.dim; d++) {
      copy_floats(to + d * PAGE_SLOTS, from + d * PAGE_SLOTS, c.count);
    }
    copy_floats(page_values(call->pages, c.to, head, h.dim) + c.first * h.dim,
                page_values(call->pages, c.from, head, h.dim) + c.first * h.dim, c.count * h.dim);
  }
}

static void rope_store(struct pool* pool, const void* argument) {
  const struct rope_call* call = argument;
  for_each_row(pool, rope_row, call, call->qkv.rows, 4 * call->qkv.cols);
  for_each_row(pool, copy_page, call, call->forest->copy_count, call->pages.cols / 2);
}

static void rope_backward_row(const void* argument, long row) {
  const struct rope_backward_call* call = argument;
  struct heads h = call->forest->heads;
  const float* angles = row_of(call->rope.table, call->forest->rows[row].position);
  for (long head = 0; head < h.query + h.kv; head++) {
    float* grad = row_of(call->dqkv, row) + head * h.dim;
    rotate(grad, grad, angles, h.dim, -1);
    const float* weight = head_norm(&call->rope, h, head);
    if (weight != NULL) {
      normalize_backward(grad, grad, row_of(call->qkv, row) + head * h.dim, weight, h.dim, call->rope.eps,
                         false);
    }
  }
}

static void rope_backward(struct pool* pool, const void* argument) {
  const struct rope_backward_call* call = argument;
  for_each_row(pool, rope_backward_row, call, call->dqkv.rows, call->dqkv.cols);
}
