// Fetching memory into the second-level cache a little at a time, while other arithmetic goes on. A core
// has only about ten misses in flight, and stalls if it asks for more at once.
#pragma once

#include "view.h"

#define LINE_BYTES 64

// What is left to fetch of some equally long runs of memory. The zero value is empty.
struct prefetch {
  uintptr_t next, end;  // within the current run
  long run_bytes, stride;
  long later_runs;
};

INLINE struct prefetch prefetch_runs(const void* first, long runs, long run_bytes, long stride) {
  return (struct prefetch){(uintptr_t)first, (uintptr_t)first + run_bytes, run_bytes, stride, runs - 1};
}

// v has no slots.
INLINE struct prefetch prefetch_view(struct view v) {
  return prefetch_runs(view_row(v, 0), v.rows, v.cols * sizeof(float), v.stride * sizeof(float));
}

INLINE bool is_empty(const struct prefetch* p) {
  return p->next >= p->end && p->later_runs <= 0;
}

// Returns the address of the next bytes of p, which is not empty. They may reach past the end of their run.
INLINE uintptr_t take_bytes(struct prefetch* p, long bytes) {
  if (p->next >= p->end) {
    p->later_runs--;
    p->end += p->stride;
    p->next = p->end - p->run_bytes;
  }
  p->next += bytes;
  return p->next - bytes;
}

INLINE void fetch_line(uintptr_t address) {
  __builtin_prefetch((const void*)address, 0, 2);
}

// Addresses to fetch, one in each turn of a loop.
struct stream {
  uintptr_t first;
  long step;
};
