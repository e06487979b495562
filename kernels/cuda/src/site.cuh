// Finds the parts of a fused matmul, and an adapter's matrices for them. Adapters are read from the
// plan's memory and not from parameters, so that a graph stays valid when they change.
#pragma once

#include "common.cuh"

// Indexing widths by a variable would move the kernel's parameters to local memory.
INLINE int part_width(const Site& site, int part) {
  return part == 0 ? site.widths[0] : part == 1 ? site.widths[1] : site.widths[2];
}

INLINE int part_start(const Site& site, int part) {
  return (part > 0 ? site.widths[0] : 0) + (part > 1 ? site.widths[1] : 0);
}

// One adapter's A and B for one part. rank is 0 if there are none.
struct LoraBlock {
  const bf16* weights;
  int offset;
  int rank;
  float scale;
};

INLINE LoraBlock find_block(const Site& site, int adapter_index, int part) {
  if (adapter_index < 0) {
    return {};
  }
  Adapter adapter = site.adapters[adapter_index];
  int offset = adapter.offsets[site.index * kMaxParts + part];
  return {adapter.weights, offset, offset < 0 ? 0 : adapter.rank, adapter.scale};
}

INLINE int offset_of_b(const Site& site, const LoraBlock& block) {
  return block.offset + block.rank * site.inputs;
}

INLINE BF16Tensor matrix_a(const Site& site, const LoraBlock& block) {
  return {const_cast<bf16*>(block.weights) + block.offset, block.rank, site.inputs, site.inputs};
}

INLINE BF16Tensor matrix_b(const Site& site, const LoraBlock& block, int part) {
  int width = part_width(site, part);
  return {const_cast<bf16*>(block.weights) + offset_of_b(site, block), block.rank, width, width};
}

// Neighbouring rows that have the same adapter.
struct Run {
  int first_row, end_row;
  LoraBlock block;
};

// The run that starts at row, cut off at end_row. It is empty at end_row.
INLINE Run find_run(const Site& site, int row, int end_row, int part) {
  if (row >= end_row) {
    return {end_row, end_row, {}};
  }
  const Row& first = site.rows[row];
  return {row, min(first.run_end, end_row), find_block(site, first.adapter, part)};
}
