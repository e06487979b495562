// The backward of the fused matmul, with the gradients of its adapter.
#pragma once

#include "lora.h"

#define GRAD_COLS 128  // columns in a task of an adapter's gradient
#define GRAD_DEPTH 32  // rows that it adds at a time
#define GRAD_STRIDE (GRAD_COLS + LINE_FLOATS)

struct linear_backward_job {
  struct view dx, du, dy, u, x;
  float* grad;
  struct lora loras[MAX_PARTS];  // the adapted parts
  long lora_count;
  struct matmul matmul;
  long dx_tasks, a_tasks, b_tasks;
};

// Sets du = scale·dy·Bᵀ for some rows of one part.
static void du_task(const void* argument, long index, void* scratch) {
  const struct linear_backward_job* job = argument;
  struct lora l = job->loras[index % job->lora_count];
  long first = index / job->lora_count * SHRINK_ROWS;
  struct range rows = {first, least(first + SHRINK_ROWS, job->dy.rows)};
  multiply_transposed(window(job->du, rows, l.u_col, l.rank),
                      window(job->dy, rows, l.outputs.first, length(l.outputs)), l.b, l.scale);
}

// Adds du·A.
static void finish_dx(const void* context, struct block b) {
  const struct linear_backward_job* job = context;
  for (long i = 0; i < job->lora_count; i++) {
    struct lora l = job->loras[i];
    add_low_rank(window(job->dx, b.rows, b.cols.first, length(b.cols)),
                 window(job->du, b.rows, l.u_col, l.rank), l.a + b.cols.first, job->dx.cols);
  }
}

// Gradients add up in scratch memory, and read a copy of their rows there, because rows that are a power of
// two apart would compete for a few cache sets.
struct gradient_scratch {
  float wide[GRAD_DEPTH * GRAD_STRIDE];
  float sums[STAGED_RANKS * GRAD_STRIDE];
  float thin[GRAD_DEPTH * STAGED_RANKS];  // of an expert's slots
};
_Static_assert(sizeof(struct gradient_scratch) <= SCRATCH_BYTES, "scratch is too small");

// Adds thinᵀ·wide to the sums.
static void add_to_sums(struct gradient_scratch* s, struct view thin, struct view wide) {
  for (long first = 0; first < wide.rows; first += GRAD_DEPTH) {
    struct range rows = {first, least(first + GRAD_DEPTH, wide.rows)};
    struct view factors = window(thin, rows, 0, thin.cols);
    if (factors.slots != NULL) {
      factors = staged(s->thin, STAGED_RANKS, factors);
    }
    staged(s->wide, GRAD_STRIDE, window(wide, rows, 0, wide.cols));
    multiply(&(struct product){
        .c = s->sums,
        .c_stride = GRAD_STRIDE,
        .a = view_row(factors, 0),
        .a_stride = 1,
        .a_step = factors.stride,
        .b = s->wide,
        .b_stride = GRAD_STRIDE,
        .rows = thin.cols,
        .cols = wide.cols,
        .depth = length(rows),
        .add = true,
        .upcoming = rows.end < wide.rows && wide.slots == NULL ? view_row(wide, rows.end) : NULL,
        .upcoming_stride = wide.stride,
    });
  }
}

// Adds thinᵀ·wide to grad.
static void add_gradient(float* grad, long grad_stride, struct view thin, struct view wide,
                         struct gradient_scratch* s) {
  for (long rank = 0; rank < thin.cols; rank += STAGED_RANKS) {
    long ranks = least(STAGED_RANKS, thin.cols - rank);
    struct view total = strided_view(grad + rank * grad_stride, ranks, wide.cols, grad_stride);
    struct view sums = staged(s->sums, GRAD_STRIDE, total);
    add_to_sums(s, columns(thin, rank, ranks), wide);
    copy_view(total, sums);
  }
}

// Adds duᵀ·x to some columns of every A.
static void a_gradients(const struct linear_backward_job* job, long col, void* scratch) {
  struct view x = columns(job->x, col, least(GRAD_COLS, job->x.cols - col));
  for (long i = 0; i < job->lora_count; i++) {
    struct lora l = job->loras[i];
    add_gradient(job->grad + l.offset + col, job->x.cols, columns(job->du, l.u_col, l.rank), x, scratch);
  }
}

// Adds uᵀ·dy to the columns of each B that belong to some outputs.
static void b_gradients(const struct linear_backward_job* job, long col, void* scratch) {
  for (long i = 0; i < job->lora_count; i++) {
    struct lora l = job->loras[i];
    struct range cols = overlap((struct range){col, col + GRAD_COLS}, l.outputs);
    if (length(cols) > 0) {
      float* grad = job->grad + l.offset + l.rank * job->x.cols + cols.first - l.outputs.first;
      add_gradient(grad, length(l.outputs), columns(job->u, l.u_col, l.rank),
                   columns(job->dy, cols.first, length(cols)), scratch);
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

static struct stages divide_linear_backward(void* result, const void* argument, struct group g) {
  const struct linear_backward_call* call = argument;
  struct linear_backward_job* job = result;
  *job = (struct linear_backward_job){
      .dx = group_view(g, call->dx, call->weight.cols),
      .du = low_rank_view(g, call->du, &call->site),
      .dy = group_view(g, call->dy, call->weight.rows),
      .u = low_rank_view(g, call->u, &call->site),
      .x = group_view(g, call->x, call->weight.cols),
      .grad = (float*)call->grad.addr,
  };
  for (long part = 0; call->site.forest != NULL && part < call->site.parts; part++) {
    struct lora l = find_lora(&call->site, &g, call->weight.cols, 0, part);
    if (l.a != NULL) {
      job->loras[job->lora_count++] = l;
    }
  }
  if (job->lora_count > 0) {
    job->a_tasks = divide_up(call->weight.cols, GRAD_COLS);
    job->b_tasks = divide_up(call->weight.rows, GRAD_COLS);
  }
  if (call->dx.addr != 0) {
    job->matmul = (struct matmul){.dst = job->dx,
                                  .x = job->dy,
                                  .weight = group_weight(g, call->weight),
                                  .backward = true,
                                  .finish = finish_dx,
                                  .context = job};
    divide_matmul(&job->matmul, g.threads);
    job->dx_tasks = job->matmul.tasks;
  }
  long du_tasks = divide_up(job->dy.rows, SHRINK_ROWS) * job->lora_count;
  return (struct stages){{du_task, linear_backward_task},
                         {du_tasks, job->dx_tasks + job->a_tasks + job->b_tasks}};
}

static void linear_backward(struct pool* pool, const void* call) {
  struct linear_backward_job job;
  run_stages(pool, &job,
             divide_linear_backward(&job, call, (struct group){.threads = cpu_pool_threads(pool)}));
}
