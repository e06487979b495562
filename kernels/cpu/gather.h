// Copying rows by their numbers.
#pragma once

#include "rows.h"

static void gather_row(const void* argument, long row) {
  const struct gather_call* call = argument;
  const int32_t* rows = (const int32_t*)call->rows.addr;
  copy_floats(row_of(call->dst, row), row_of(call->src, rows[row]), call->dst.cols);
}

static void gather(struct pool* pool, const void* argument) {
  const struct gather_call* call = argument;
  for_each_row(pool, gather_row, call, call->dst.rows, call->dst.cols);
}

static void scatter_row(const void* argument, long row) {
  const struct gather_call* call = argument;
  const int32_t* rows = (const int32_t*)call->rows.addr;
  if (rows[row] != NONE) {
    copy_floats(row_of(call->dst, rows[row]), row_of(call->src, row), call->dst.cols);
  }
}

static void scatter(struct pool* pool, const void* argument) {
  const struct gather_call* call = argument;
  for_each_row(pool, scatter_row, call, call->src.rows, call->src.cols);
}

static long first_at_least(const int32_t* ascending, long count, long value) {
  long low = 0;
  while (low < count) {
    long middle = (low + count) / 2;
    if (ascending[middle] < value) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

static void gather_backward_row(const void* argument, long row) {
  const struct gather_backward_call* call = argument;
  const int32_t* rows = (const int32_t*)call->rows.addr;
  long count = call->ddst.rows;
  float* dsrc = row_of(call->dsrc, row);
  memset(dsrc, 0, call->dsrc.cols * sizeof(float));
  for (long i = first_at_least(rows, count, row); i < count && rows[i] == row; i++) {
    add_scaled(dsrc, row_of(call->ddst, i), *row_of(call->weights, i), call->dsrc.cols);
  }
}

static void gather_backward(struct pool* pool, const void* argument) {
  const struct gather_backward_call* call = argument;
  for_each_row(pool, gather_backward_row, call, call->dsrc.rows, call->dsrc.cols);
}
