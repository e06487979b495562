// The layout of a K/V page. For each K/V head in turn it holds the keys, transposed to dim x PAGE_SLOTS
// so that a register of scores needs no sum across lanes, and then the values, PAGE_SLOTS x dim.
#pragma once

#include "rows.h"

INLINE float* page_keys(struct tensor pages, long page, long head, long dim) {
  return row_of(pages, page) + head * 2 * PAGE_SLOTS * dim;
}

INLINE float* page_values(struct tensor pages, long page, long head, long dim) {
  return page_keys(pages, page, head, dim) + PAGE_SLOTS * dim;
}

// Returns the page that holds a position of the row's sequence.
INLINE long page_at(const struct forest* forest, long row, long position) {
  return forest->pages[forest->rows[row].pages + position / PAGE_SLOTS];
}

// Where a head starts in a fused QKV row.
INLINE long key_column(struct heads h, long head) {
  return (h.query + head) * h.dim;
}
INLINE long value_column(struct heads h, long head) {
  return (h.query + h.kv + head) * h.dim;
}
