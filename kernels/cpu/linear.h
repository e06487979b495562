// The fused matmul with its adapters, and its backward.
#pragma once

#include "matmul.h"
#include "product.h"

#define SHRINK_ROWS 16  // rows in a task of x·Aᵀ or dy·Bᵀ
#define SHRINK_RANKS 8  // and its ranks, if there are few rows
#define GRAD_COLS 128   // columns in a task of an adapter's gradient
#define GRAD_DEPTH 32   // rows that it adds at a time
#define GRAD_RANKS 64   // and ranks
#define GRAD_STRIDE (GRAD_COLS + LINE_FLOATS)

// One part of one adapter.
struct lora {
  const float *a, *b;  // NULL if the part is not adapted
  long offset, rank;
  float scale;
  long u_col;
  struct range outputs;
};

static struct lora find_lora(const struct site* site, long inputs, long row, long part) {
  long index = site->forest->rows[row].adapter;
  if (index == NONE) {
    return (struct lora){0};
  }
  struct adapter adapter = site->forest->adapters[index];
  long offset = ((const int32_t*)adapter.offsets)[site->index * MAX_PARTS + part];
  if (offset < 0) {
    return (struct lora){0};
  }
  const float* a = (const float*)adapter.weights + offset;
  return (struct lora){
      .a = a,
      .b = a + adapter.rank * inputs,
      .offset = offset,
      .rank = adapter.rank,
      .scale = adapter.scale,
      .u_col = part * site->forest->rank,
      .outputs = {site->starts[part], site->starts[part + 1]},
  };
}

// Returns the rows from first, up to end, that have the same adapter.
INLINE struct range adapter_run(const struct site* site, long first, long end) {
  return (struct range){first, least(site->forest->rows[first].adapter_end, end)};
}

INLINE struct tensor window(struct tensor t, struct range rows, long col, long cols) {
  return (struct tensor){(uintptr_t)(row_of(t, rows.first) + col), length(rows), cols, t.stride};
}

// Adds thin·wide to dst, where wide has rank rows.
static void add_low_rank(struct tensor dst, struct tensor thin, const float* wide, long wide_stride) {
  multiply(&(struct product){
      .c = row_of(dst, 0),
      .c_stride = dst.stride,
      .a = row_of(thin, 0),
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

struct shrink_job {
  const struct linear_call* call;
  long ranks;   // of one task
  long pieces;  // tasks per part and range of rows
};

// Sets u = scale·x·Aᵀ for some rows and ranks of one part.
static void shrink_task(const void* argument, long index, void* scratch) {
  const struct shrink_job* job = argument;
  const struct linear_call* call = job->call;
  long rank = index % job->pieces * job->ranks;
  long part = index / job->pieces % call->site.parts;
  long first = index / job->pieces / call->site.parts * SHRINK_ROWS;
  long end = least(first + SHRINK_ROWS, call->x.rows);
  while (first < end) {
    struct range rows = adapter_run(&call->site, first, end);
    struct lora l = find_lora(&call->site, call->x.cols, first, part);
    if (rank < l.rank) {
      multiply_transposed(window(call->u, rows, l.u_col + rank, least(job->ranks, l.rank - rank)),
                          window(call->x, rows, 0, call->x.cols), l.a + rank * call->x.cols, l.scale);
    }
    first = rows.end;
  }
}

// With few rows the threads divide the ranks too, so that each fetches a share of A.
static void shrink(struct pool* pool, const struct linear_call* call) {
  long rank = call->site.forest->rank;
  long ranks = call->x.rows <= FEW_ROWS ? SHRINK_RANKS : rank;
  struct shrink_job job = {call, ranks, divide_up(rank, ranks)};
  cpu_pool_run(pool, shrink_task, &job, divide_up(call->x.rows, SHRINK_ROWS) * call->site.parts * job.pieces);
}

// Adds u·B to a block of the output.
static void expand(const struct linear_call* call, struct block b) {
  for (long first = b.rows.first; first < b.rows.end;) {
    struct range rows = adapter_run(&call->site, first, b.rows.end);
    for (long part = 0; part < call->site.parts; part++) {
      struct lora l = find_lora(&call->site, call->x.cols, first, part);
      struct range cols = overlap(b.cols, l.outputs);
      if (l.a != NULL && length(cols) > 0) {
        add_low_rank(window(call->dst, rows, cols.first, length(cols)),
                     window(call->u, rows, l.u_col, l.rank), l.b + cols.first - l.outputs.first,
                     length(l.outputs));
      }
    }
    first = rows.end;
  }
}

// Returns what expand reads of B for the block's first row and first part.
static struct prefetch expand_reads(const void* context, struct block b) {
  const struct linear_call* call = context;
  for (long part = 0; call->site.forest != NULL && part < call->site.parts; part++) {
    struct lora l = find_lora(&call->site, call->x.cols, b.rows.first, part);
    struct range cols = overlap(b.cols, l.outputs);
    if (length(cols) > 0) {
      return prefetch_runs(l.b + cols.first - l.outputs.first, l.rank, length(cols) * sizeof(float),
                           length(l.outputs) * sizeof(float));
    }
  }
  return (struct prefetch){0};
}

static void finish_output(const void* context, struct block b) {
  const struct linear_call* call = context;
  if (call->site.forest != NULL) {
    expand(call, b);
  }
  for (long row = b.rows.first; call->bias.addr != 0 && row < b.rows.end; row++) {
    float* dst = row_of(call->dst, row) + b.cols.first;
    add_floats(dst, dst, row_of(call->bias, 0) + b.cols.first, length(b.cols));
  }
}

static void linear(struct pool* pool, const void* argument) {
  const struct linear_call* call = argument;
  if (call->site.forest != NULL) {
    shrink(pool, call);
  }
  struct matmul m = {.dst = call->dst,
                     .x = call->x,
                     .weight = call->weight,
                     .finish = finish_output,
                     .finish_reads = expand_reads,
                     .context = call};
  divide_matmul(&m, cpu_pool_threads(pool));
  cpu_pool_run(pool, matmul_task, &m, m.tasks);
}

struct linear_backward_job {
  const struct linear_backward_call* call;
  struct lora loras[MAX_PARTS];  // the adapted parts
  long lora_count;
  struct matmul matmul;
  long dx_tasks, a_tasks, b_tasks;
};

// Sets du = scale·dy·Bᵀ for some rows of one part.
static void du_task(const void* argument, long index, void* scratch) {
  const struct linear_backward_job* job = argument;
  const struct linear_backward_call* call = job->call;
  struct lora l = job->loras[index % job->lora_count];
  long first = index / job->lora_count * SHRINK_ROWS;
  struct range rows = {first, least(first + SHRINK_ROWS, call->dy.rows)};
  multiply_transposed(window(call->du, rows, l.u_col, l.rank),
                      window(call->dy, rows, l.outputs.first, length(l.outputs)), l.b, l.scale);
}

// Adds du·A.
static void finish_dx(const void* context, struct block b) {
  const struct linear_backward_job* job = context;
  const struct linear_backward_call* call = job->call;
  for (long i = 0; i < job->lora_count; i++) {
    struct lora l = job->loras[i];
    add_low_rank(window(call->dx, b.rows, b.cols.first, length(b.cols)),
                 window(call->du, b.rows, l.u_col, l.rank), l.a + b.cols.first, call->dx.cols);
  }
}

// Gradients add up in scratch memory, and read a copy of their rows there, because rows that are a power of
// two apart would compete for a few cache sets.
struct gradient_scratch {
  float wide[GRAD_DEPTH * GRAD_STRIDE];
  float sums[GRAD_RANKS * GRAD_STRIDE];
};
_Static_assert(sizeof(struct gradient_scratch) <= SCRATCH_BYTES, "scratch is too small");

static void copy_rows(float* dst, long dst_stride, const float* src, long src_stride, long rows, long cols) {
  for (long row = 0; row < rows; row++) {
    copy_floats(dst + row * dst_stride, src + row * src_stride, cols);
  }
}

// Adds thinᵀ·wide to the sums.
static void add_to_sums(struct gradient_scratch* s, struct tensor thin, struct tensor wide) {
  for (long first = 0; first < wide.rows; first += GRAD_DEPTH) {
    long depth = least(GRAD_DEPTH, wide.rows - first);
    copy_rows(s->wide, GRAD_STRIDE, row_of(wide, first), wide.stride, depth, wide.cols);
    multiply(&(struct product){
        .c = s->sums,
        .c_stride = GRAD_STRIDE,
        .a = row_of(thin, first),
        .a_stride = 1,
        .a_step = thin.stride,
        .b = s->wide,
        .b_stride = GRAD_STRIDE,
        .rows = thin.cols,
        .cols = wide.cols,
        .depth = depth,
        .add = true,
        .upcoming = first + depth < wide.rows ? row_of(wide, first + depth) : NULL,
        .upcoming_stride = wide.stride,
    });
  }
}

// Adds thinᵀ·wide to grad.
static void add_gradient(float* grad, long grad_stride, struct tensor thin, struct tensor wide,
                         struct gradient_scratch* s) {
  for (long rank = 0; rank < thin.cols; rank += GRAD_RANKS) {
    long ranks = least(GRAD_RANKS, thin.cols - rank);
    copy_rows(s->sums, GRAD_STRIDE, grad + rank * grad_stride, grad_stride, ranks, wide.cols);
    add_to_sums(s, window(thin, (struct range){0, thin.rows}, rank, ranks), wide);
    copy_rows(grad + rank * grad_stride, grad_stride, s->sums, GRAD_STRIDE, ranks, wide.cols);
  }
}

// Adds duᵀ·x to some columns of every A.
static void a_gradients(const struct linear_backward_job* job, long col, void* scratch) {
  const struct linear_backward_call* call = job->call;
  struct range rows = {0, call->x.rows};
  struct tensor x = window(call->x, rows, col, least(GRAD_COLS, call->x.cols - col));
  for (long i = 0; i < job->lora_count; i++) {
    struct lora l = job->loras[i];
    add_gradient(row_of(call->grad, 0) + l.offset + col, call->x.cols,
                 window(call->du, rows, l.u_col, l.rank), x, scratch);
  }
}

// Adds uᵀ·dy to the columns of each B that belong to some outputs.
static void b_gradients(const struct linear_backward_job* job, long col, void* scratch) {
  const struct linear_backward_call* call = job->call;
  struct range rows = {0, call->dy.rows};
  for (long i = 0; i < job->lora_count; i++) {
    struct lora l = job->loras[i];
    struct range cols = overlap((struct range){col, col + GRAD_COLS}, l.outputs);
    if (length(cols) > 0) {
      float* grad = row_of(call->grad, 0) + l.offset + l.rank * call->x.cols + cols.first - l.outputs.first;
      add_gradient(grad, length(l.outputs), window(call->u, rows, l.u_col, l.rank),
                   window(call->dy, rows, cols.first, length(cols)), scratch);
    }
  }
}

// The small tasks come last, where they even out the threads.
static void linear_backward_task(const void* argument, long index, void* scratch) {
  const struct linear_backward_job* job = argument;
  if (index < job->dx_tasks) {
    matmul_task(&job->matmul, index, scratch);
  } else if (index < job->dx_tasks + job->a_tasks) {
    a_gradients(job, (index - job->dx_tasks) * GRAD_COLS, scratch);
  } else {
    b_gradients(job, (index - job->dx_tasks - job->a_tasks) * GRAD_COLS, scratch);
  }
}

static void linear_backward(struct pool* pool, const void* argument) {
  const struct linear_backward_call* call = argument;
  struct linear_backward_job job = {
      .call = call,
      .matmul = {.dst = call->dx,
                 .x = call->dy,
                 .weight = call->weight,
                 .backward = true,
                 .finish = finish_dx,
                 .context = &job},
  };
  for (long part = 0; call->site.forest != NULL && part < call->site.parts; part++) {
    struct lora l = find_lora(&call->site, call->weight.cols, 0, part);
    if (l.a != NULL) {
      job.loras[job.lora_count++] = l;
    }
  }
  if (job.lora_count > 0) {
    cpu_pool_run(pool, du_task, &job, divide_up(call->dy.rows, SHRINK_ROWS) * job.lora_count);
    job.a_tasks = divide_up(call->weight.cols, GRAD_COLS);
    job.b_tasks = divide_up(call->weight.rows, GRAD_COLS);
  }
  if (call->dx.addr != 0) {
    divide_matmul(&job.matmul, cpu_pool_threads(pool));
    job.dx_tasks = job.matmul.tasks;
  }
  cpu_pool_run(pool, linear_backward_task, &job, job.dx_tasks + job.a_tasks + job.b_tasks);
}
