// Attention's backward over the rows of a forest.
//
// Rows are in depth-first order, so a range of rows sees no keys but its own and those of its first row's
// ancestors. Tiles of queries therefore ignore segments, and are full however short those are.
//
// A task owns one K/V head of one chunk of rows. What it finds for the keys before its chunk goes to a
// private buffer, and a second pass adds those buffers in order. The chunks depend on the forest alone.
//
// Sinks are frozen and have no value, so all that they change here is already in lse and dst.
#pragma once

#include "attention.h"

#define TILE_QUERIES 64
#define TILE_KEYS 48

struct attention_backward_scratch {
  // A row per query; the queries are scaled.
  float queries[TILE_QUERIES * MAX_HEAD_DIM];
  float doutputs[TILE_QUERIES * MAX_HEAD_DIM];
  float dqueries[TILE_QUERIES * MAX_HEAD_DIM];
  // A column per query.
  float queries_across[MAX_HEAD_DIM * TILE_QUERIES];
  float doutputs_across[MAX_HEAD_DIM * TILE_QUERIES];
  float weights[TILE_KEYS * TILE_QUERIES];
  float dscores[TILE_KEYS * TILE_QUERIES];
  float lse[TILE_QUERIES];
  float expected[TILE_QUERIES];  // the mean gradient of a query's weights: dot(doutput, output)
  int32_t query_rows[TILE_QUERIES];
  int32_t window_starts[TILE_QUERIES];  // the first position that a query sees
  // A row per key.
  float keys[TILE_KEYS * MAX_HEAD_DIM];
  float values[TILE_KEYS * MAX_HEAD_DIM];
  float dkeys[TILE_KEYS * MAX_HEAD_DIM];
  float dvalues[TILE_KEYS * MAX_HEAD_DIM];
  int32_t key_rows[TILE_KEYS];
};
_Static_assert(sizeof(struct attention_backward_scratch) <= SCRATCH_BYTES, "scratch is too small");

struct chunk {
  const struct attention_backward_call* call;
  struct attention_backward_scratch* scratch;
  struct heads heads;
  long index, kv_head;
  struct range rows;
};

// Returns a later chunk's gradient for the key of its ancestor at a position; the value's follows it.
INLINE float* ancestor_grad(const struct forest* forest, long chunk, long kv_head, long position) {
  long buffer = (chunk - 1) * forest->heads.kv + kv_head;
  return forest->ancestor_grads + (buffer * forest->max_ancestors + position) * 2 * forest->heads.dim;
}

static void transpose_queries(float* dst, const float* src, long count, long dim) {
  for (long q = 0; q < count; q += LANES) {
    for (long d = 0; d < dim; d += LANES) {
      vec square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) {
        square[i] = load(src + (q + i) * dim + d);
      }
      transpose(square);
      UNROLLED for (int i = 0; i < LANES; i++) {
        store(dst + (d + i) * TILE_QUERIES + q, square[i]);
      }
    }
  }
}

static void load_queries(const struct chunk* c, long first, long count) {
  struct attention_backward_scratch* s = c->scratch;
  long dim = c->heads.dim;
  for (long q = 0; q < count; q++) {
    struct query at = locate_query(c->heads, c->kv_head, first + q);
    const float* doutput = row_of(c->call->ddst, at.row) + at.head * dim;
    scale_floats(s->queries + q * dim, row_of(c->call->qkv, at.row) + at.head * dim, 1 / sqrtf(dim), dim);
    copy_floats(s->doutputs + q * dim, doutput, dim);
    s->lse[q] = row_of(c->call->lse, at.row)[at.head];
    s->expected[q] = dot(doutput, row_of(c->call->dst, at.row) + at.head * dim, dim);
    s->query_rows[q] = at.row;
    s->window_starts[q] = visible_from(c->call->forest->rows[at.row].position, c->call->focus.window).first;
  }
  transpose_queries(s->queries_across, s->queries, count, dim);
  transpose_queries(s->doutputs_across, s->doutputs, count, dim);
  memset(s->dqueries, 0, count * dim * sizeof(float));
}

// Sets c = a·b for a dense a.
INLINE void multiply_dense(float* c, const float* a, long a_stride, const float* b, long stride, long rows,
                           long cols, long depth) {
  multiply(&(struct product){c, stride, a, a_stride, 1, b, stride, rows, cols, depth, false, NULL, 0});
}

// Turns scores into weights, and the gradient of the weights into that of the scores.
static void softmax_backward(const struct chunk* c, long keys, long queries) {
  struct attention_backward_scratch* s = c->scratch;
  for (long k = 0; k < keys; k++) {
    int32_t first = s->key_rows[k];
    int32_t end = c->call->forest->rows[first].subtree_end;
    int32_t position = c->call->forest->rows[first].position;
    for (long q = 0; q < queries; q += LANES) {
      long i = k * TILE_QUERIES + q;
      mask rows = (mask)load(s->query_rows + q);
      mask sees = (rows >= first) & (rows < end) & ((mask)load(s->window_starts + q) <= position);
      vec weights = exponential(load(s->weights + i) - load(s->lse + q));
      store(s->weights + i, or_zero(sees, weights));
      store(s->dscores + i, or_zero(sees, weights * (load(s->dscores + i) - load(s->expected + q))));
    }
  }
}

static void add_key_gradients(const struct chunk* c, long keys) {
  const struct attention_backward_scratch* s = c->scratch;
  const struct forest* forest = c->call->forest;
  long dim = c->heads.dim;
  for (long k = 0; k < keys; k++) {
    long row = s->key_rows[k];
    float* dkey = row_of(c->call->dqkv, row) + key_column(c->heads, c->kv_head);
    float* dvalue = row_of(c->call->dqkv, row) + value_column(c->heads, c->kv_head);
    if (row < c->rows.first) {
      dkey = ancestor_grad(forest, c->index, c->kv_head, forest->rows[row].position);
      dvalue = dkey + dim;
    }
    add_floats(dkey, dkey, s->dkeys + k * dim, dim);
    add_floats(dvalue, dvalue, s->dvalues + k * dim, dim);
  }
}

static void backward_tile(const struct chunk* c, long keys, long queries) {
  struct attention_backward_scratch* s = c->scratch;
  long dim = c->heads.dim;
  long padded = round_up(queries, LANES);
  multiply_dense(s->weights, s->keys, dim, s->queries_across, TILE_QUERIES, keys, padded, dim);
  multiply_dense(s->dscores, s->values, dim, s->doutputs_across, TILE_QUERIES, keys, padded, dim);
  softmax_backward(c, keys, queries);
  multiply_dense(s->dvalues, s->weights, TILE_QUERIES, s->doutputs, dim, keys, dim, queries);
  multiply_dense(s->dkeys, s->dscores, TILE_QUERIES, s->queries, dim, keys, dim, queries);
  multiply(&(struct product){
      .c = s->dqueries,
      .c_stride = dim,
      .a = s->dscores,
      .a_stride = 1,
      .a_step = TILE_QUERIES,
      .b = s->keys,
      .b_stride = dim,
      .rows = queries,
      .cols = dim,
      .depth = keys,
      .add = true,
  });
  add_key_gradients(c, keys);
}

// Returns the row whose key comes next on the way from the queries' last row back to their first, and from
// there up to the earliest position that any of them sees. It is NONE after that.
INLINE long next_key(const struct chunk* c, long row, long earliest) {
  const struct row_info* info = &c->call->forest->rows[row];
  if (row > c->scratch->query_rows[0]) {
    return row - 1;
  }
  return info->position > earliest ? info->previous : NONE;
}

static void backward_queries(const struct chunk* c, long first, long count) {
  struct attention_backward_scratch* s = c->scratch;
  long dim = c->heads.dim;
  load_queries(c, first, count);
  long earliest = s->window_starts[0];
  for (long q = 1; q < count; q++) {
    earliest = least(earliest, s->window_starts[q]);
  }
  for (long row = s->query_rows[count - 1]; row != NONE;) {
    long keys = 0;
    for (; keys < TILE_KEYS && row != NONE; keys++) {
      const float* src = row_of(c->call->qkv, row);
      copy_floats(s->keys + keys * dim, src + key_column(c->heads, c->kv_head), dim);
      copy_floats(s->values + keys * dim, src + value_column(c->heads, c->kv_head), dim);
      s->key_rows[keys] = row;
      row = next_key(c, row, earliest);
    }
    backward_tile(c, keys, count);
  }
  for (long q = 0; q < count; q++) {
    struct query at = locate_query(c->heads, c->kv_head, first + q);
    scale_floats(row_of(c->call->dqkv, at.row) + at.head * dim, s->dqueries + q * dim, 1 / sqrtf(dim), dim);
  }
}

static void chunk_task(const void* argument, long index, void* scratch) {
  const struct attention_backward_call* call = argument;
  const struct forest* forest = call->forest;
  struct heads h = forest->heads;
  long number = index / h.kv;
  struct chunk c = {call,   scratch,      h,
                    number, index % h.kv, {forest->chunk_starts[number], forest->chunk_starts[number + 1]}};
  if (c.rows.first == c.rows.end) {
    return;
  }
  size_t head_bytes = h.dim * sizeof(float);
  if (number > 0) {
    memset(ancestor_grad(forest, number, c.kv_head, 0), 0,
           forest->rows[c.rows.first].position * 2 * head_bytes);
  }
  for (long row = c.rows.first; row < c.rows.end; row++) {
    memset(row_of(call->dqkv, row) + key_column(h, c.kv_head), 0, head_bytes);
    memset(row_of(call->dqkv, row) + value_column(h, c.kv_head), 0, head_bytes);
  }
  long group = h.query / h.kv;
  for (long first = c.rows.first * group; first < c.rows.end * group; first += TILE_QUERIES) {
    backward_queries(&c, first, least(TILE_QUERIES, c.rows.end * group - first));
  }
}

static void ancestors_task(const void* argument, long kv_head, void* scratch) {
  const struct attention_backward_call* call = argument;
  const struct forest* forest = call->forest;
  struct heads h = forest->heads;
  for (long chunk = 1; chunk < BACKWARD_CHUNKS; chunk++) {
    long first = forest->chunk_starts[chunk];
    if (first == forest->chunk_starts[chunk + 1]) {
      continue;
    }
    for (long row = forest->rows[first].previous; row != NONE; row = forest->rows[row].previous) {
      const float* grad = ancestor_grad(forest, chunk, kv_head, forest->rows[row].position);
      float* dkey = row_of(call->dqkv, row) + key_column(h, kv_head);
      float* dvalue = row_of(call->dqkv, row) + value_column(h, kv_head);
      add_floats(dkey, dkey, grad, h.dim);
      add_floats(dvalue, dvalue, grad + h.dim, h.dim);
    }
  }
}

static void attention_backward(struct pool* pool, const void* argument) {
  const struct attention_backward_call* call = argument;
  cpu_pool_run(pool, chunk_task, call, BACKWARD_CHUNKS * call->forest->heads.kv);
  cpu_pool_run(pool, ancestors_task, call, call->forest->heads.kv);
}
