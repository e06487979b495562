// Finding an adapter's blocks, and the product that adds them to a matmul.
#pragma once

#include "matmul.h"
#include "product.h"

#define SHRINK_ROWS 16   // rows in a task of x·Aᵀ or dy·Bᵀ
#define STAGED_RANKS 64  // that are copied to scratch memory at a time

// A matmul with adapters runs in two stages: the thin product, u or du, and then all that needs it.
#define STAGES 2

struct stages {
  task_function* task[STAGES];
  long tasks[STAGES];
};

// Sets up the job that the tasks take, for one group of a call's rows.
typedef struct stages stages_function(void* job, const void* call, struct group g);

static void run_stages(struct pool* pool, const void* job, struct stages s) {
  for (int stage = 0; stage < STAGES; stage++) {
    cpu_pool_run(pool, s.task[stage], job, s.tasks[stage]);
  }
}

// One part of one adapter.
struct lora {
  const float *a, *b;  // NULL if the part is not adapted
  long offset, rank;
  float scale;
  long u_col;
  struct range outputs;
};

INLINE long adapter_of(const struct site* site, const struct group* g, long row) {
  return site->forest->rows[g->slots != NULL ? g->slots[row].row : row].adapter;
}

static struct lora find_lora(const struct site* site, const struct group* g, long inputs, long row,
                             long part) {
  long index = adapter_of(site, g, row);
  if (index == NONE) {
    return (struct lora){0};
  }
  struct adapter adapter = site->forest->adapters[index];
  long offset = ((const int32_t*)adapter.offsets)[site->index * MAX_PARTS + part];
  if (offset < 0) {
    return (struct lora){0};
  }
  struct range outputs = {site->starts[part], site->starts[part + 1]};
  offset += g->expert * adapter.rank * (inputs + length(outputs));
  const float* a = (const float*)adapter.weights + offset;
  return (struct lora){
      .a = a,
      .b = a + adapter.rank * inputs,
      .offset = offset,
      .rank = adapter.rank,
      .scale = adapter.scale,
      .u_col = part * site->forest->rank,
      .outputs = outputs,
  };
}

// Returns the rows from first, up to end, that have the same adapter.
static struct range adapter_run(const struct site* site, const struct group* g, long first, long end) {
  if (g->slots == NULL) {
    return (struct range){first, least(site->forest->rows[first].adapter_end, end)};
  }
  struct range run = {first, first + 1};
  while (run.end < end && adapter_of(site, g, run.end) == adapter_of(site, g, first)) {
    run.end++;
  }
  return run;
}

INLINE struct view low_rank_view(struct group g, struct tensor u, const struct site* site) {
  return site->forest != NULL ? group_view(g, u, site->forest->rank) : (struct view){0};
}

INLINE struct matrix group_weight(struct group g, struct matrix first) {
  first.addr += g.weight_offset;
  return first;
}

static void add_strided_low_rank(struct view dst, struct view thin, const float* wide, long wide_stride) {
  multiply(&(struct product){
      .c = view_row(dst, 0),
      .c_stride = dst.stride,
      .a = view_row(thin, 0),
      .a_stride = thin.stride,
      .a_step = 1,
      .b = wide,
      .b_stride = wide_stride,
      .rows = dst.rows,
      .cols = dst.cols,
      .depth = thin.cols,
      .add = true,
  });
}

// Adds thin·wide to dst, which is within one strip of a matmul. wide has rank rows.
static void add_low_rank(struct view dst, struct view thin, const float* wide, long wide_stride) {
  if (dst.slots == NULL || dst.rows == 1) {
    add_strided_low_rank(dst, thin, wide, wide_stride);
    return;
  }
  _Alignas(LINE_BYTES) float sums[MATMUL_ROWS * BLOCK_PANELS * PANEL];
  float factors[MATMUL_ROWS * STAGED_RANKS];
  struct view strided = staged(sums, BLOCK_PANELS * PANEL, dst);
  for (long rank = 0; rank < thin.cols; rank += STAGED_RANKS) {
    struct view some = columns(thin, rank, least(STAGED_RANKS, thin.cols - rank));
    add_strided_low_rank(strided, staged(factors, STAGED_RANKS, some), wide + rank * wide_stride,
                         wide_stride);
  }
  copy_view(dst, strided);
}
