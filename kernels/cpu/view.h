// The rows that one matmul works on: all of a tensor's, or the slots that go to one expert.
#pragma once

#include "rows.h"

struct group {
  const struct slot* slots;  // NULL for a dense matmul, which has no other field but threads
  long count;
  long expert;
  long weight_offset;  // in bytes, from the first expert's matrix
  long threads;        // among which its tasks should come out even
};

struct view {
  uintptr_t addr;
  long rows, cols, stride;
  const struct slot* slots;  // optional: where each row is
  long slot_stride;
};

// A tensor that is no wider than cols has one slot, which a row's experts share.
INLINE struct view group_view(struct group g, struct tensor t, long cols) {
  if (g.slots == NULL) {
    return (struct view){t.addr, t.rows, t.cols, t.stride};
  }
  return (struct view){t.addr, g.count, cols, t.stride, g.slots, t.cols > cols ? cols : 0};
}

INLINE struct view strided_view(const float* first, long rows, long cols, long stride) {
  return (struct view){(uintptr_t)first, rows, cols, stride};
}

INLINE float* view_row(struct view v, long row) {
  if (v.slots == NULL) {
    return (float*)v.addr + row * v.stride;
  }
  return (float*)v.addr + v.slots[row].row * v.stride + v.slots[row].index * v.slot_stride;
}

INLINE struct view window(struct view v, struct range rows, long col, long cols) {
  if (v.slots == NULL) {
    v.addr += rows.first * v.stride * sizeof(float);
  } else {
    v.slots += rows.first;
  }
  v.addr += col * sizeof(float);
  v.rows = length(rows);
  v.cols = cols;
  return v;
}

INLINE struct view columns(struct view v, long col, long cols) {
  return window(v, (struct range){0, v.rows}, col, cols);
}

static void copy_view(struct view dst, struct view src) {
  for (long row = 0; row < src.rows; row++) {
    copy_floats(view_row(dst, row), view_row(src, row), src.cols);
  }
}

// Returns a copy of v in scratch memory.
INLINE struct view staged(float* scratch, long stride, struct view v) {
  struct view copy = strided_view(scratch, v.rows, v.cols, stride);
  copy_view(copy, v);
  return copy;
}
