// The matmuls of a sparse MLP: the dense ones, on each expert's slots. A stage is one job for all experts.
#pragma once

#include "gather.h"
#include "linear.h"
#include "linear_backward.h"

#define EXPERT_TASKS 4  // for each thread at least, since experts differ in their work

union expert_work {
  struct linear_job forward;
  struct linear_backward_job backward;
};

struct experts_job {
  const void* call;
  struct stack stack;
  stages_function* divide;
  long threads;
  int stage;
  int32_t task_ends[STAGES][MAX_EXPERTS];
};

static struct group expert_group(const struct experts_job* job, long expert) {
  const struct routing* r = job->stack.routing;
  long count = r->starts[expert + 1] - r->starts[expert];
  return (struct group){
      .slots = r->slots + r->starts[expert],
      .count = count,
      .expert = expert,
      .weight_offset = expert * job->stack.stride,
      .threads = divide_up(EXPERT_TASKS * job->threads * count, most(r->starts[r->experts], 1)),
  };
}

// Dividing an expert's work again in each task takes less than a microsecond, and needs no memory.
static void expert_task(const void* argument, long index, void* scratch) {
  const struct experts_job* job = argument;
  const int32_t* ends = job->task_ends[job->stage];
  long expert = first_at_least(ends, job->stack.routing->experts, index + 1);
  union expert_work work;
  struct stages stages = job->divide(&work, job->call, expert_group(job, expert));
  stages.task[job->stage](&work, index - (expert > 0 ? ends[expert - 1] : 0), scratch);
}

static void run_experts(struct pool* pool, stages_function* divide, const void* call, struct stack stack) {
  struct experts_job job = {call, stack, divide, cpu_pool_threads(pool)};
  long tasks[STAGES] = {0};
  for (long expert = 0; expert < stack.routing->experts; expert++) {
    union expert_work work;
    struct group g = expert_group(&job, expert);
    struct stages stages = g.count > 0 ? divide(&work, call, g) : (struct stages){0};
    for (int stage = 0; stage < STAGES; stage++) {
      tasks[stage] += stages.tasks[stage];
      job.task_ends[stage][expert] = tasks[stage];
    }
  }
  for (job.stage = 0; job.stage < STAGES; job.stage++) {
    cpu_pool_run(pool, expert_task, &job, tasks[job.stage]);
  }
}

static void expert_linear(struct pool* pool, const void* argument) {
  const struct expert_linear_call* call = argument;
  run_experts(pool, divide_linear, &call->linear, call->stack);
}

static void expert_linear_backward(struct pool* pool, const void* argument) {
  const struct expert_linear_backward_call* call = argument;
  run_experts(pool, divide_linear_backward, &call->linear, call->stack);
}
