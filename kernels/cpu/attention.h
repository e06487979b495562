// Attention over pages, for prefill, decode and training alike.
//
// A task takes a block of queries that share a segment and a K/V head. The scores of a whole span fit
// in the cache, so each span has one maximum and nothing is rescaled within it.
#pragma once

#include "page.h"
#include "product.h"

#define SCORE_STRIDE (SPAN_SLOTS + LINE_FLOATS)

// A softmax over some keys: the sum of exp(score - peak).
struct softmax {
  float peak, sum;
};

struct attention_scratch {
  float queries[QUERY_BLOCK * MAX_HEAD_DIM];
  float scores[QUERY_BLOCK * SCORE_STRIDE];
  float span_outputs[QUERY_BLOCK * MAX_HEAD_DIM];
  float outputs[QUERY_BLOCK * MAX_HEAD_DIM];
  struct softmax span[QUERY_BLOCK];
  struct softmax total[QUERY_BLOCK];
  long visible[QUERY_BLOCK];  // keys that each query sees; it never falls along the block
};
_Static_assert(sizeof(struct attention_scratch) <= SCRATCH_BYTES, "scratch is too small");

struct attention_block {
  const struct attention_call* call;
  struct attention_scratch* scratch;
  long row;  // any row of the segment
  long kv_head, dim, count;
};

// Where a query is in the tensors.
struct query {
  long row, head;
};

INLINE struct query locate_query(struct heads h, long kv_head, long number) {
  uint32_t group = (uint32_t)h.query / (uint32_t)h.kv;
  return (struct query){(uint32_t)number / group, kv_head * group + (uint32_t)number % group};
}

// Scores the queries from `first` on against the keys of one span. A score past a query's own position
// is garbage.
static void score_span(const struct attention_block* b, long first, struct range keys) {
  for (long position = keys.first; position < keys.end; position += PAGE_SLOTS) {
    long page = page_at(b->call->forest, b->row, position);
    multiply(&(struct product){
        .c = b->scratch->scores + first * SCORE_STRIDE + position - keys.first,
        .c_stride = SCORE_STRIDE,
        .a = b->scratch->queries + first * b->dim,
        .a_stride = b->dim,
        .a_step = 1,
        .b = page_keys(b->call->pages, page, b->kv_head, b->dim),
        .b_stride = PAGE_SLOTS,
        .rows = b->count - first,
        .cols = least(round_up(keys.end - position, LANES), PAGE_SLOTS),
        .depth = b->dim,
    });
  }
}

// Replaces scores with exp(score - peak).
static struct softmax exponentiate(float* scores, long count) {
  float peak = largest(scores, count);
  vec sums[SUM_VECTORS] = {0};
  for (long start = 0; start < count; start += SUM_LANES) {
    UNROLLED for (int v = 0; v < SUM_VECTORS; v++) {
      long i = start + v * LANES;
      vec weights = or_zero(lanes_below(count - i), exponential(load(scores + i) - peak));
      store(scores + i, weights);
      sums[v] += weights;
    }
  }
  return (struct softmax){peak, fold_sums(sums)};
}

// Adds the weighted values of some keys of one span to some queries' outputs. The span's first key sets them.
static void weigh_values(const struct attention_block* b, struct range queries, struct range keys) {
  for (long position = keys.first; position < keys.end;) {
    long page = page_at(b->call->forest, b->row, position);
    long slot = position % PAGE_SLOTS;
    long count = least(keys.end - position, PAGE_SLOTS - slot);
    multiply(&(struct product){
        .c = b->scratch->span_outputs + queries.first * b->dim,
        .c_stride = b->dim,
        .a = b->scratch->scores + queries.first * SCORE_STRIDE + position % SPAN_SLOTS,
        .a_stride = SCORE_STRIDE,
        .a_step = 1,
        .b = page_values(b->call->pages, page, b->kv_head, b->dim) + slot * b->dim,
        .b_stride = b->dim,
        .rows = queries.end - queries.first,
        .cols = b->dim,
        .depth = count,
        .add = position % SPAN_SLOTS != 0,
    });
    position += count;
  }
}

// Weighs the values that all queries see, then each row's own remainder. A zero weight would not do for
// a later key, whose value may be infinite.
static void weigh_span(const struct attention_block* b, long first, struct range keys) {
  const long* visible = b->scratch->visible;
  long common = least(visible[first], keys.end);
  weigh_values(b, (struct range){first, b->count}, (struct range){keys.first, common});
  while (first < b->count) {
    long end = first + 1;
    while (end < b->count && visible[end] == visible[first]) {
      end++;
    }
    weigh_values(b, (struct range){first, end}, (struct range){common, least(visible[first], keys.end)});
    first = end;
  }
}

static void fold_span(struct softmax* total, float* output, struct softmax span, const float* span_output,
                      long dim) {
  float peak = span.peak > total->peak ? span.peak : total->peak;
  vec factors = exponential((vec){total->peak - peak, span.peak - peak});
  scale_floats(output, output, factors[0], dim);
  add_scaled(output, span_output, factors[1], dim);
  *total = (struct softmax){peak, total->sum * factors[0] + span.sum * factors[1]};
}

static void attend_span(const struct attention_block* b, struct range keys) {
  struct attention_scratch* s = b->scratch;
  long first = 0;
  while (s->visible[first] <= keys.first) {
    first++;
  }
  score_span(b, first, keys);
  for (long q = first; q < b->count; q++) {
    s->span[q] = exponentiate(s->scores + q * SCORE_STRIDE, least(s->visible[q], keys.end) - keys.first);
  }
  weigh_span(b, first, keys);
  for (long q = first; q < b->count; q++) {
    if (keys.first == 0) {
      s->total[q] = s->span[q];
      copy_floats(s->outputs + q * b->dim, s->span_outputs + q * b->dim, b->dim);
    } else {
      fold_span(&s->total[q], s->outputs + q * b->dim, s->span[q], s->span_outputs + q * b->dim, b->dim);
    }
  }
}

static void attention_task(const void* argument, long index, void* scratch) {
  const struct attention_call* call = argument;
  const struct forest* forest = call->forest;
  struct heads h = forest->heads;
  struct attention_scratch* s = scratch;
  // Neighbouring tasks have one head, so that the pages of a shared prefix stay in the cache.
  struct query_block queries = forest->blocks[index % forest->block_count];
  long kv_head = index / forest->block_count;
  struct attention_block b = {call,    s,     locate_query(h, kv_head, queries.first).row,
                              kv_head, h.dim, queries.count};

  for (long q = 0; q < b.count; q++) {
    struct query at = locate_query(h, kv_head, queries.first + q);
    scale_floats(s->queries + q * h.dim, row_of(call->qkv, at.row) + at.head * h.dim, 1 / sqrtf(h.dim),
                 h.dim);
    s->visible[q] = forest->rows[at.row].position + 1;
  }
  long keys = s->visible[b.count - 1];
  for (long start = 0; start < keys; start += SPAN_SLOTS) {
    attend_span(&b, (struct range){start, least(start + SPAN_SLOTS, keys)});
  }
  for (long q = 0; q < b.count; q++) {
    struct query at = locate_query(h, kv_head, queries.first + q);
    scale_floats(row_of(call->dst, at.row) + at.head * h.dim, s->outputs + q * h.dim, 1 / s->total[q].sum,
                 h.dim);
    if (call->lse.addr != 0) {
      row_of(call->lse, at.row)[at.head] = s->total[q].peak + logf(s->total[q].sum);
    }
  }
}

static void attention(struct pool* pool, const void* argument) {
  const struct attention_call* call = argument;
  cpu_pool_run(pool, attention_task, call, call->forest->block_count * call->forest->heads.kv);
}
