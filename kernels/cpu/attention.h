// Attention over pages, for prefill, decode and training alike.
//
// A task takes a block of queries that share a K/V head: those of one segment, or of neighbouring one-token
// segments, which then read each page that they have in common once. The scores of a whole span fit
// in the cache, so each span has one maximum and nothing is rescaled within it. A query's sums take in only
// the keys that it sees, so they do not depend on where its neighbours' windows start.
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
  struct range visible[SHARED_BLOCK];  // the positions that each query sees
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

INLINE struct range hull(struct range a, struct range b) {
  return (struct range){least(a.first, b.first), most(a.end, b.end)};
}

INLINE struct range visible_from(long position, long window) {
  return (struct range){window == 0 ? 0 : most(position + 1 - window, 0), position + 1};
}

// Returns the slots that hold some positions, in the page that starts at `start`.
INLINE struct range slots_of(struct range positions, long start) {
  return overlap((struct range){positions.first - start, positions.end - start},
                 (struct range){0, PAGE_SLOTS});
}

INLINE bool reaches_page(struct range positions, long start) {
  return positions.end > start && positions.first < start + PAGE_SLOTS;
}

// Returns the first run of queries, from `first` on, that read the same page at a position. It is empty
// if none of them sees any of that page.
static struct range page_readers(const struct attention_block* b, long first, long position) {
  const struct attention_scratch* s = b->scratch;
  long index = position / PAGE_SLOTS;
  while (first < b->count && !reaches_page(s->visible[first], position)) {
    first++;
  }
  long end = first;
  while (end < b->count && reaches_page(s->visible[end], position) &&
         s->pages[end][index] == s->pages[first][index]) {
    end++;
  }
  return (struct range){first, end};
}

// One page, and the neighbouring queries that read it.
struct visit {
  struct range queries;
  long position;  // of the page's first slot
  long page;
  struct range common, slots;  // that all, and that any, of the queries see
};

// Returns the visit after v, among those to some keys. It has no queries after the last.
static struct visit next_visit(const struct attention_block* b, struct visit v, struct range keys) {
  v.queries = page_readers(b, v.queries.end, v.position);
  while (length(v.queries) == 0 && v.position + PAGE_SLOTS < keys.end) {
    v.position += PAGE_SLOTS;
    v.queries = page_readers(b, 0, v.position);
  }
  if (length(v.queries) == 0) {
    return v;
  }
  const struct attention_scratch* s = b->scratch;
  struct range all = s->visible[v.queries.first];
  struct range any = all;
  for (long q = v.queries.first + 1; q < v.queries.end; q++) {
    all = overlap(all, s->visible[q]);
    any = hull(any, s->visible[q]);
  }
  v.page = s->pages[v.queries.first][v.position / PAGE_SLOTS];
  v.common = slots_of(all, v.position);
  v.slots = slots_of(any, v.position);
  v.common.end = most(v.common.end, v.common.first);
  return v;
}

INLINE struct visit first_visit(const struct attention_block* b, struct range keys) {
  return next_visit(b, (struct visit){.position = keys.first / PAGE_SLOTS * PAGE_SLOTS}, keys);
}

// Scores the queries against some keys of one span. The score of a key that a query does not see is garbage.
static void score_span(const struct attention_block* b, struct range keys) {
  for (struct visit v = first_visit(b, keys); length(v.queries) > 0; v = next_visit(b, v, keys)) {
    multiply(&(struct product){
        .c = b->scratch->scores + v.queries.first * SCORE_STRIDE + v.position % SPAN_SLOTS,
        .c_stride = SCORE_STRIDE,
        .a = b->scratch->queries + v.queries.first * b->dim,
        .a_stride = b->dim,
        .a_step = 1,
        .b = page_keys(b->call->pages, v.page, b->kv_head, b->dim),
        .b_stride = PAGE_SLOTS,
        .rows = length(v.queries),
        .cols = round_up(v.slots.end, LANES),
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

// Weighs the values that each row sees among some slots of a page.
static void weigh_by_row(const struct attention_block* b, struct visit v, struct range slots) {
  const struct range* visible = b->scratch->visible;
  for (long first = v.queries.first; length(slots) > 0 && first < v.queries.end;) {
    long end = first + 1;
    while (end < v.queries.end && visible[end].end == visible[first].end) {
      end++;
    }
    struct range own = overlap(slots, slots_of(visible[first], v.position));
    if (length(own) > 0) {
      weigh_values(b, v, (struct range){first, end}, own);
    }
    first = end;
  }
}

// Weighs together only the values that all readers of a page see. A zero weight would not do for another
// key, whose value may be infinite.
static void weigh_page(const struct attention_block* b, struct visit v) {
  weigh_by_row(b, v, (struct range){v.slots.first, v.common.first});
  if (length(v.common) > 0) {
    weigh_values(b, v, v.queries, v.common);
  }
  weigh_by_row(b, v, (struct range){v.common.end, v.slots.end});
}

static void fold_span(struct softmax* total, float* output, struct softmax span, const float* span_output,
                      long dim) {
  float peak = span.peak > total->peak ? span.peak : total->peak;
  vec factors = exponential((vec){total->peak - peak, span.peak - peak});
  scale_floats(output, output, factors[0], dim);
  add_scaled(output, span_output, factors[1], dim);
  *total = (struct softmax){peak, total->sum * factors[0] + span.sum * factors[1]};
}

static void weigh_span(const struct attention_block* b, struct range keys) {
  struct attention_scratch* s = b->scratch;
  for (long q = 0; q < b->count; q++) {
    struct range own = overlap(s->visible[q], keys);
    if (length(own) <= 0) {
      continue;
    }
    long skipped = own.first % SPAN_SLOTS;
    s->span[q] = exponentiate(s->scores + q * SCORE_STRIDE + skipped, length(own));
    if (skipped > 0) {
      memset(s->span_outputs + q * b->dim, 0, b->dim * sizeof(float));
    }
  }
  for (struct visit v = first_visit(b, keys); length(v.queries) > 0; v = next_visit(b, v, keys)) {
    weigh_page(b, v);
  }
}

// keys are all that the block sees of one span.
static void attend_span(const struct attention_block* b, struct range keys) {
  struct attention_scratch* s = b->scratch;
  score_span(b, keys);
  weigh_span(b, keys);
  for (long q = 0; q < b->count; q++) {
    if (length(overlap(s->visible[q], keys)) <= 0) {
      continue;
    }
    if (s->visible[q].first >= keys.first) {
      s->total[q] = s->span[q];
      copy_floats(s->outputs + q * b->dim, s->span_outputs + q * b->dim, b->dim);
    } else {
      fold_span(&s->total[q], s->outputs + q * b->dim, s->span[q], s->span_outputs + q * b->dim, b->dim);
    }
  }
}

// A sink is a span of one key, whose value is zero.
static void fold_sink(struct softmax* total, float* output, float sink, long dim) {
  static const float zeros[MAX_HEAD_DIM];
  fold_span(total, output, (struct softmax){sink, 1}, zeros, dim);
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

  struct range keys = {INT32_MAX, 0};
  for (long q = 0; q < b.count; q++) {
    struct query at = locate_query(h, kv_head, queries.first + q);
    scale_floats(s->queries + q * h.dim, row_of(call->qkv, at.row) + at.head * h.dim, 1 / sqrtf(h.dim),
                 h.dim);
    s->visible[q] = visible_from(forest->rows[at.row].position, call->focus.window);
    s->pages[q] = forest->pages + forest->rows[at.row].pages;
    keys = hull(keys, s->visible[q]);
  }
  for (long start = keys.first / SPAN_SLOTS * SPAN_SLOTS; start < keys.end; start += SPAN_SLOTS) {
    attend_span(&b, overlap(keys, (struct range){start, start + SPAN_SLOTS}));
  }
  for (long q = 0; q < b.count; q++) {
    struct query at = locate_query(h, kv_head, queries.first + q);
    if (call->focus.sinks.addr != 0) {
      fold_sink(&s->total[q], s->outputs + q * h.dim, row_of(call->focus.sinks, 0)[at.head], h.dim);
    }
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
