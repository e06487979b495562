// The fused matmul with its adapters, and its backward.
#pragma once

#include "matmul.h"
#include "product.h"

#define SHRINK_ROWS 16  // rows in a task of x·Aᵀ or dy·Bᵀ
#define GRAD_COLS 192   // columns in a task of an adapter's gradient
#define GRAD_DEPTH 24   // rows that it adds at a time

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

INLINE long length(struct range r) {
  return r.end - r.first;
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

// Sets u = scale·x·Aᵀ for some rows of one part.
static void shrink_task(const void* argument, long index, void* scratch) {
  const struct linear_call* call = argument;
  long first = index / call->site.parts * SHRINK_ROWS;
  long end = least(first + SHRINK_ROWS, call->x.rows);
  while (first < end) {
    struct range rows = adapter_run(&call->site, first, end);
    struct lora l = find_lora(&call->site, call->x.cols, first, index % call->site.parts);
    if (l.a != NULL) {
      multiply_transposed(window(call->u, rows, l.u_col, l.rank), window(call->x, rows, 0, call->x.cols), l.a,
                          l.scale);
    }
    first = rows.end;
  }
}

// Adds u·B to a block of the output.
static void expand(const struct linear_call* call, struct block b) {
  for (long first = b.rows.first; first < b.rows.end;) {
    struct range rows = adapter_run(&call->site, first, b.rows.end);
    for (long part = 0; part < call->site.parts; part++) {
      struct lora l = find_lora(&call->site, call->x.cols, first, part);
      struct range cols = {most(b.cols.first, l.outputs.first), least(b.cols.end, l.outputs.end)};
      if (l.a != NULL && length(cols) > 0) {
        add_low_rank(window(call->dst, rows, cols.first, length(cols)),
                     window(call->u, rows, l.u_col, l.rank), l.b + cols.first - l.outputs.first,
                     length(l.outputs));
      }
    }
    first = rows.end;
  }
}

struct linear_job {
  const struct linear_call* call;
  struct matmul matmul;
};

static void linear_task(const void* argument, long index, void* scratch) {
  const struct linear_job* job = argument;
  const struct linear_call* call = job->call;
  struct block b = matmul_block(&job->matmul, index);
  multiply_block(&job->matmul, b, scratch);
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
    cpu_pool_run(pool, shrink_task, call, divide_up(call->x.rows, SHRINK_ROWS) * call->site.parts);
  }
  struct linear_job job = {call, {.dst = call->dst, .x = call->x, .weight = call->weight}};
  cpu_pool_run(pool, linear_task, &job, divide_matmul(&job.matmul, cpu_pool_threads(pool)));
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

static void dx_block(const struct linear_backward_job* job, struct block b, void* scratch) {
  const struct linear_backward_call* call = job->call;
  multiply_block(&job->matmul, b, scratch);
  for (long i = 0; i < job->lora_count; i++) {
    struct lora l = job->loras[i];
    add_low_rank(window(call->dx, b.rows, b.cols.first, length(b.cols)),
                 window(call->du, b.rows, l.u_col, l.rank), l.a + b.cols.first, call->dx.cols);
  }
}

// Adds thinᵀ·wide to grad.
static void add_gradient(float* grad, long grad_stride, struct tensor thin, struct tensor wide) {
  multiply(&(struct product){
      .c = grad,
      .c_stride = grad_stride,
      .a = row_of(thin, 0),
      .a_stride = 1,
      .a_step = thin.stride,
      .b = row_of(wide, 0),
      .b_stride = wide.stride,
      .rows = thin.cols,
      .cols = wide.cols,
      .depth = wide.rows,
      .add = true,
  });
}

// Adds duᵀ·x to some columns of every A.
static void a_gradients(const struct linear_backward_job* job, long col) {
  const struct linear_backward_call* call = job->call;
  for (long first = 0; first < call->x.rows; first += GRAD_DEPTH) {
    struct range rows = {first, least(first + GRAD_DEPTH, call->x.rows)};
    struct tensor x = window(call->x, rows, col, least(GRAD_COLS, call->x.cols - col));
    for (long i = 0; i < job->lora_count; i++) {
      struct lora l = job->loras[i];
      add_gradient(row_of(call->grad, 0) + l.offset + col, call->x.cols,
                   window(call->du, rows, l.u_col, l.rank), x);
    }
  }
}

// Adds uᵀ·dy to the columns of each B that belong to some outputs.
static void b_gradients(const struct linear_backward_job* job, long col) {
  const struct linear_backward_call* call = job->call;
  for (long i = 0; i < job->lora_count; i++) {
    struct lora l = job->loras[i];
    struct range cols = {most(col, l.outputs.first), least(col + GRAD_COLS, l.outputs.end)};
    float* grad = row_of(call->grad, 0) + l.offset + l.rank * call->x.cols + cols.first - l.outputs.first;
    for (long first = 0; length(cols) > 0 && first < call->dy.rows; first += GRAD_DEPTH) {
      struct range rows = {first, least(first + GRAD_DEPTH, call->dy.rows)};
      add_gradient(grad, length(l.outputs), window(call->u, rows, l.u_col, l.rank),
                   window(call->dy, rows, cols.first, length(cols)));
    }
  }
}

// The small tasks come last, where they even out the threads.
static void linear_backward_task(const void* argument, long index, void* scratch) {
  const struct linear_backward_job* job = argument;
  if (index < job->dx_tasks) {
    dx_block(job, matmul_block(&job->matmul, index), scratch);
  } else if (index < job->dx_tasks + job->a_tasks) {
    a_gradients(job, (index - job->dx_tasks) * GRAD_COLS);
  } else {
    b_gradients(job, (index - job->dx_tasks - job->a_tasks) * GRAD_COLS);
  }
}

static void linear_backward(struct pool* pool, const void* argument) {
  const struct linear_backward_call* call = argument;
  struct linear_backward_job job = {
      .call = call,
      .matmul = {.dst = call->dx, .x = call->dy, .weight = call->weight, .backward = true},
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
    job.dx_tasks = divide_matmul(&job.matmul, cpu_pool_threads(pool));
  }
  cpu_pool_run(pool, linear_backward_task, &job, job.dx_tasks + job.a_tasks + job.b_tasks);
}
