// The fused matmul with its adapters.
#pragma once

#include "lora.h"

#define SHRINK_RANKS 8  // in a task of x·Aᵀ, if there are few rows

struct linear_job {
  const struct site* site;
  struct group group;
  struct view dst, u, x;
  const float* bias;  // or NULL
  long ranks;         // of one task of x·Aᵀ
  long pieces;        // such tasks per part and range of rows
  struct matmul matmul;
};

INLINE struct lora lora_at(const struct linear_job* job, long row, long part) {
  return find_lora(job->site, &job->group, job->x.cols, row, part);
}

// Sets u = scale·x·Aᵀ for some rows and ranks of one part.
static void shrink_task(const void* argument, long index, void* scratch) {
  const struct linear_job* job = argument;
  long rank = index % job->pieces * job->ranks;
  long part = index / job->pieces % job->site->parts;
  long first = index / job->pieces / job->site->parts * SHRINK_ROWS;
  long end = least(first + SHRINK_ROWS, job->x.rows);
  while (first < end) {
    struct range rows = adapter_run(job->site, &job->group, first, end);
    struct lora l = lora_at(job, first, part);
    if (rank < l.rank) {
      multiply_transposed(window(job->u, rows, l.u_col + rank, least(job->ranks, l.rank - rank)),
                          window(job->x, rows, 0, job->x.cols), l.a + rank * job->x.cols, l.scale);
    }
    first = rows.end;
  }
}

// Returns the number of tasks. With few rows the threads divide the ranks too, so that each fetches a share
// of A.
static long divide_shrink(struct linear_job* job) {
  long rank = job->site->forest->rank;
  job->ranks = job->x.rows <= FEW_ROWS && job->group.threads > 1 ? SHRINK_RANKS : rank;
  job->pieces = divide_up(rank, job->ranks);
  return divide_up(job->x.rows, SHRINK_ROWS) * job->site->parts * job->pieces;
}

// Adds u·B to a block of the output.
static void expand(const struct linear_job* job, struct block b) {
  for (long first = b.rows.first; first < b.rows.end;) {
    struct range rows = adapter_run(job->site, &job->group, first, b.rows.end);
    for (long part = 0; part < job->site->parts; part++) {
      struct lora l = lora_at(job, first, part);
      struct range cols = overlap(b.cols, l.outputs);
      if (l.a != NULL && length(cols) > 0) {
        add_low_rank(window(job->dst, rows, cols.first, length(cols)), window(job->u, rows, l.u_col, l.rank),
                     l.b + cols.first - l.outputs.first, length(l.outputs));
      }
    }
    first = rows.end;
  }
}

// Returns what expand reads of B for the block's first row and first part.
static struct prefetch expand_reads(const void* context, struct block b) {
  const struct linear_job* job = context;
  for (long part = 0; job->site->forest != NULL && part < job->site->parts; part++) {
    struct lora l = lora_at(job, b.rows.first, part);
    struct range cols = overlap(b.cols, l.outputs);
    if (length(cols) > 0) {
      return prefetch_runs(l.b + cols.first - l.outputs.first, l.rank, length(cols) * sizeof(float),
                           length(l.outputs) * sizeof(float));
    }
  }
  return (struct prefetch){0};
}

static void finish_output(const void* context, struct block b) {
  const struct linear_job* job = context;
  if (job->site->forest != NULL) {
    expand(job, b);
  }
  for (long row = b.rows.first; job->bias != NULL && row < b.rows.end; row++) {
    float* dst = view_row(job->dst, row) + b.cols.first;
    add_floats(dst, dst, job->bias + b.cols.first, length(b.cols));
  }
}

static void linear_task(const void* argument, long index, void* scratch) {
  const struct linear_job* job = argument;
  matmul_task(&job->matmul, index, scratch);
}

static struct stages divide_linear(void* result, const void* argument, struct group g) {
  const struct linear_call* call = argument;
  struct linear_job* job = result;
  *job = (struct linear_job){
      .site = &call->site,
      .group = g,
      .dst = group_view(g, call->dst, call->weight.rows),
      .u = low_rank_view(g, call->u, &call->site),
      .x = group_view(g, call->x, call->weight.cols),
      .bias = call->bias.addr != 0 ? row_of(call->bias, g.expert) : NULL,
  };
  job->matmul = (struct matmul){.dst = job->dst,
                                .x = job->x,
                                .weight = group_weight(g, call->weight),
                                .finish = finish_output,
                                .finish_reads = expand_reads,
                                .context = job};
  divide_matmul(&job->matmul, g.threads);
  long shrink_tasks = call->site.forest != NULL ? divide_shrink(job) : 0;
  return (struct stages){{shrink_task, linear_task}, {shrink_tasks, job->matmul.tasks}};
}

static void linear(struct pool* pool, const void* call) {
  struct linear_job job;
  run_stages(pool, &job, divide_linear(&job, call, (struct group){.threads = cpu_pool_threads(pool)}));
}
