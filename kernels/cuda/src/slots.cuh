// The slots of one expert as the rows of a matmul's operand or result. They stay where they are in memory.
#pragma once

#include "../experts.h"
#include "matmul.cuh"
#include "site.cuh"

// Like a BF16Tensor whose row i is the slot that order[i] names.
struct Slots {
  bf16* data;
  int rows, cols;
  int stride, step;
  const int* order;
};

INLINE Slots slots_of(const SlotTensor& t, const Grouping& grouping, const SlotGroup& group) {
  return {t.first.data, group.count, t.first.cols, t.first.stride, t.step, grouping.order + group.first};
}

// Where a row starts, in vectors from t.data, which reaches 64 GiB in one register. It is 0 past t's last
// row.
INLINE uint32_t vectors_to(const Slots& t, int row) {
  unsigned slot = row < t.rows ? t.order[row] : 0;
  return slot / kMaxActive * (static_cast<unsigned>(t.stride) / kVector) +
         slot % kMaxActive * (static_cast<unsigned>(t.step) / kVector);
}

INLINE bf16* at(const Slots& t, int row, int col) {
  return t.data + int64_t{vectors_to(t, row)} * kVector + col;
}

INLINE Slots from(const Slots& t, int row, int col) {
  return {t.data + col, t.rows - row, t.cols - col, t.stride, t.step, t.order + row};
}

INLINE Slots until(const Slots& t, int end_row, int end_col) {
  return {t.data, end_row, end_col, t.stride, t.step, t.order};
}

// A thread keeps the places of its rows in registers. Where the depth runs down the columns, it looks them up
// a step ahead.
template <class Shape, Depth kDepth, int kOutputs>
class Loader<Slots, Shape, kDepth, kOutputs> {
 public:
  using Tile = StepTile<Shape, kDepth, kOutputs>;
  static constexpr int kStageBytes = Tile::kBytes;

  INLINE explicit Loader(const Slots& t) : rest_(from(t, Tile::thread_row(), Tile::thread_col())) {
    find_rows();
  }

  INLINE void load_next(uint32_t stage) {
    uint32_t first = Tile{stage}.chunk(Tile::thread_row(), Tile::thread_col());
    int rows = rest_.cols > 0 ? rest_.rows : 0;
#pragma unroll
    for (int pass = 0; pass < kPasses; pass++) {
      int row = pass * Tile::kRowsPerPass;
      copy_async(first + row * Tile::kRowBytes, rest_.data + int64_t{starts_[pass]} * kVector, row < rows);
    }
    rest_ = after_step<Shape, kDepth>(rest_);
    if constexpr (kDepth == kDownColumns) {
      find_rows();
    }
  }

  INLINE void prepare(uint32_t /*stage*/, uint32_t /*spare*/) {}

  INLINE Tile tile(uint32_t stage, uint32_t /*spare*/) const { return {stage}; }

 private:
  static constexpr int kPasses = Tile::kBytes / Tile::kRowBytes / Tile::kRowsPerPass;

  INLINE void find_rows() {
#pragma unroll
    for (int pass = 0; pass < kPasses; pass++) {
      starts_[pass] = vectors_to(rest_, pass * Tile::kRowsPerPass);
    }
  }

  Slots rest_;  // from the thread's next chunk on
  uint32_t starts_[kPasses];
};

// Copies the tile, which has at least dst's rows, to dst's left.
template <class Tile>
INLINE void store_tile(const Slots& dst, const Tile& tile) {
  int col = Tile::thread_col();
  int rows = col < dst.cols ? dst.rows : 0;
#pragma unroll 2
  for (int row = Tile::thread_row(); row < rows; row += Tile::kRowsPerPass) {
    store_whole(at(dst, row, col), load_shared_bits(tile.chunk(row, col)));
  }
}

// The elements from the first expert's block to another's.
INLINE int64_t expert_offset(const Site& site, const LoraBlock& block, int expert) {
  return int64_t{expert} * block.rank * (site.inputs + site.widths[0]);
}

INLINE LoraBlock find_expert_block(const Site& site, int adapter, int expert) {
  LoraBlock block = find_block(site, adapter, 0);
  block.weights += expert_offset(site, block, expert);
  return block;
}

// The run of t's rows that starts at row. An expert's slots are in the order of the forest's rows, so a run
// of the forest is a run here too.
INLINE Run find_run(const Site& site, const Slots& t, int row, int expert) {
  const Row& first = site.rows[t.order[row] / kMaxActive];
  int end = first.run_end * kMaxActive;
  int end_row = t.order[t.rows - 1] < end ? t.rows : lower_bound(t.order, t.rows, end);
  return {row, end_row, find_expert_block(site, first.adapter, expert)};
}
