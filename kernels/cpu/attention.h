// Attention over pages, for prefill, decode and training alike.
//
// A task takes a block of queries that share a K/V head: those of one segment, or of neighbouring one-token
// segments, which then read each page that they have in common once. The scores of a whole span fit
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
  float queries[SHARED_BLOCK * MAX_HEAD_DIM];
  float scores[SHARED_BLOCK * SCORE_STRIDE];
  float span_outputs[SHARED_BLOCK * MAX_HEAD_DIM];
  float outputs[SHARED_BLOCK * MAX_HEAD_DIM];
  struct softmax span[SHARED_BLOCK];
  struct softmax total[SHARED_BLOCK];
  long visible[SHARED_BLOCK];          // keys that each query sees
  const int32_t* pages[SHARED_BLOCK];  // of its sequence
};
_Static_assert(sizeof(struct attention_scratch) <= SCRATCH_BYTES, "scratch is too small");

struct attention_block {
  const struct attention_call* call;
  struct attention_scratch* scratch;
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

// Returns the first run of queries, from `first` on, that read the same page for a position. It is empty
// if none of them sees the position.
static struct range page_readers(const struct attention_block* b, long first, long position) {
  const struct attention_scratch* s = b->scratch;
  long index = position / PAGE_SLOTS;
  while (first < b->count && s->visible[first] <= position) {
    first++;
  }
  long end = first;
  while (end < b->count && s->visible[end] > position && s->pages[end][index] == s->pages[first][index]) {
    end++;
  }
  return (struct range){first, end};
}

// One page, and the neighbouring queries that read it.
struct visit {
  struct range queries;
  long position;  // of the page's first slot
  long page;
  long common, slots;  // that all, and that any, of the queries see
};

// Returns the visit after v, among those to some keys. It has no queries after the last.
static struct visit next_visit(const struct attention_block* b, struct visit v, struct range keys) {
  const struct attention_scratch* s = b->scratch;
  v.queries = page_readers(b, v.queries.end, v.position);
  if (length(v.queries) == 0 && v.position + PAGE_SLOTS < keys.end) {
    v.position += PAGE_SLOTS;
    v.queries = page_readers(b, 0, v.position);
  }
  v.common = PAGE_SLOTS;
  v.slots = 0;
  for (long q = v.queries.first; q < v.queries.end; q++) {
    long slots = least(s->visible[q] - v.position, PAGE_SLOTS);
    v.page = s->pages[q][v.position / PAGE_SLOTS];
    v.common = least(v.common, slots);
    v.slots = most(v.slots, slots);
  }
  return v;
}

INLINE struct visit first_visit(const struct attention_block* b, struct range keys) {
  return next_visit(b, (struct visit){.position = keys.first}, keys);
}

// Scores the queries against the keys of one span. A score past a query's own position is garbage.
static void score_span(const struct attention_block* b, struct range keys) {
  for (struct visit v = first_visit(b, keys); length(v.queries) > 0; v = next_visit(b, v, keys)) {
    multiply(&(struct product){
        .c = b->scratch->scores + v.queries.first * SCORE_STRIDE + v.position - keys.first,
        .c_stride = SCORE_STRIDE,
        .a = b->scratch->queries + v.queries.first * b->dim,
        .a_stride = b->dim,
        .a_step = 1,
        .b = page_keys(b->call->pages, v.page, b->kv_head, b->dim),
        .b_stride = PAGE_SLOTS,
        .rows = length(v.queries),
        .cols = round_up(v.slots, LANES),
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

// Adds the weighted values in some slots of a page to some queries' outputs. A span's first key sets them.
static void weigh_values(const struct attention_block* b, struct visit v, struct range queries,
                         struct range slots) {
  long key = v.position % SPAN_SLOTS + slots.first;
  multiply(&(struct product){
      .c = b->scratch->span_outputs + queries.first * b->dim,
      .c_stride = b->dim,
      .a = b->scratch->scores + queries.first * SCORE_STRIDE + key,
      .a_stride = SCORE_STRIDE,
      .a_step = 1,
      .b = page_values(b->call->pages, v.page, b->kv_head, b->dim) + slots.first * b->dim,
      .b_stride = b->dim,
      .rows = length(queries),
      .cols = b->dim,
      .depth = length(slots),
      .add = key != 0,
  });
}

// Weighs the values that all readers of a page see, then each row's own remainder. A zero weight would not
// do for a later key, whose value may be infinite.
static void weigh_page(const struct attention_block* b, struct visit v) {
  const long* visible = b->scratch->visible;
  weigh_values(b, v, v.queries, (struct range){0, v.common});
  for (long first = v.queries.first; v.common < v.slots && first < v.queries.end;) {
    long end = first + 1;
    while (end < v.queries.end && visible[end] == visible[first]) {
      end++;
    }
    struct range rest = {v.common, least(visible[first] - v.position, PAGE_SLOTS)};
    if (length(rest) > 0) {
      weigh_values(b, v, (struct range){first, end}, rest);
    }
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
  score_span(b, keys);
  for (long q = 0; q < b->count; q++) {
    if (s->visible[q] > keys.first) {
      s->span[q] = exponentiate(s->scores + q * SCORE_STRIDE, least(s->visible[q], keys.end) - keys.first);
    }
  }
  for (struct visit v = first_visit(b, keys); length(v.queries) > 0; v = next_visit(b, v, keys)) {
    weigh_page(b, v);
  }
  for (long q = 0; q < b->count; q++) {
    if (keys.first == 0) {
      s->total[q] = s->span[q];
      copy_floats(s->outputs + q * b->dim, s->span_outputs + q * b->dim, b->dim);
    } else if (s->visible[q] > keys.first) {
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
  struct attention_block b = {call, s, kv_head, h.dim, queries.count};

  long keys = 0;
  for (long q = 0; q < b.count; q++) {
    struct query at = locate_query(h, kv_head, queries.first + q);
    scale_floats(s->queries + q * h.dim, row_of(call->qkv, at.row) + at.head * h.dim, 1 / sqrtf(h.dim),
                 h.dim);
    s->visible[q] = forest->rows[at.row].position + 1;
    s->pages[q] = forest->pages + forest->rows[at.row].pages;
    keys = most(keys, s->visible[q]);
  }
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
