// Addressing the rows of a tensor, and dividing them among threads.
#pragma once

#include "vector.h"

// Elements that make a task worth handing to another thread.
#define TASK_ELEMENTS 8192

struct range {
  long first, end;
};

INLINE long length(struct range r) {
  return r.end - r.first;
}

// The length of the result is negative or zero if there is none.
INLINE struct range overlap(struct range a, struct range b) {
  return (struct range){most(a.first, b.first), least(a.end, b.end)};
}

INLINE float* row_of(struct tensor t, long row) {
  return (float*)t.addr + row * t.stride;
}

// Returns one of the nearly equal shares into which count things divide.
INLINE struct range share(long count, long shares, long index) {
  return (struct range){count * index / shares, count * (index + 1) / shares};
}

typedef void row_function(const void* call, long row);

struct rows_job {
  row_function* function;
  const void* call;
  long rows, tasks;
};

static void rows_task(const void* argument, long index, void* scratch) {
  const struct rows_job* job = argument;
  struct range rows = share(job->rows, job->tasks, index);
  for (long row = rows.first; row < rows.end; row++) {
    job->function(job->call, row);
  }
}

// Calls function for each row, where one call handles about width elements.
static void for_each_row(struct pool* pool, row_function* function, const void* call, long rows, long width) {
  long worthwhile = least(rows, divide_up(rows * width, TASK_ELEMENTS));
  struct rows_job job = {function, call, rows, least(worthwhile, 8 * cpu_pool_threads(pool))};
  cpu_pool_run(pool, rows_task, &job, job.tasks);
}
