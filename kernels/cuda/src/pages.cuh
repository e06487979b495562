// The layout of a page: kPageSize × dim keys for each K/V head, then the values in the same way. That is
// the order of the heads in a fused QKV row, and makes each tile of attention one contiguous read.
#pragma once

#include "common.cuh"

// Heads from 0 hold keys, and heads from Heads::kv hold values.
INLINE bf16* page_slot(const BF16Tensor& pages, int page, int head, int slot, int dim) {
  return at(pages, page, (head * kPageSize + slot) * dim);
}
