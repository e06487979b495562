// One block's share of a matmul: a pipeline of asynchronous copies that feeds the tensor cores.
//
// Whatever the tile's shape, an output is one accumulator that walks the depth upwards, 16 at a time,
// and the padding past the end adds zeros. So the shape never changes a bit.
#pragma once

#include <type_traits>

#include "tile.cuh"

// A block's tile of outputs, divided among a kWarpsDown × kWarpsAcross grid of warps.
template <int kTileRows, int kTileCols, int kStepDepth, int kStepsInFlight, int kWarpsDown>
struct TileShape {
  static constexpr int kRows = kTileRows;
  static constexpr int kCols = kTileCols;
  static constexpr int kDepth = kStepDepth;
  static constexpr int kStages = kStepsInFlight;
  static constexpr int kWarpsAcross = kThreads / kWarp / kWarpsDown;
  static constexpr int kDown = kRows / kWarpsDown / kMmaRows;  // a warp's tiles of sums
  static constexpr int kAcross = kCols / kWarpsAcross / kMmaCols;

  // Where the warp's tile of sums (i, j) starts in the block's tile.
  static INLINE int row(int i) { return (warp_index() / kWarpsAcross * kDown + i) * kMmaRows; }
  static INLINE int col(int j) { return (warp_index() % kWarpsAcross * kAcross + j) * kMmaCols; }
};

using Large = TileShape<kLargeRows, kLargeCols, kLargeDepth, kLargeStages, 2>;
using Medium = TileShape<kMediumRows, kMediumCols, kMediumDepth, kMediumStages, 2>;
using Small = TileShape<kSmallRows, kSmallCols, kSmallDepth, kSmallStages, 2>;
using Thin = TileShape<kThinRows, kThinCols, kThinDepth, kThinStages, 1>;

// A warp's outputs.
template <class Shape>
struct Accumulator {
  Sums sums[Shape::kDown][Shape::kAcross] = {};

  // Calls visit(i, j) for each tile of sums.
  template <class Visit>
  static INLINE void each_tile(Visit visit) {
#pragma unroll
    for (int i = 0; i < Shape::kDown; i++) {
#pragma unroll
      for (int j = 0; j < Shape::kAcross; j++) {
        visit(i, j);
      }
    }
  }

  // Calls visit(row, col, first, second) for each pair of neighbouring outputs that the lane holds.
  template <class Visit>
  INLINE void each_pair(Visit visit) {
    each_tile([&](int i, int j) {
      int col = Shape::col(j) + lane_col();
      visit(Shape::row(i) + lane_row(0), col, sums[i][j][0], sums[i][j][1]);
      visit(Shape::row(i) + lane_row(1), col, sums[i][j][2], sums[i][j][3]);
    });
  }
};

// A warp's operands for 16 of depth.
template <class Shape>
struct Fragments {
  FragmentA a[Shape::kDown];
  FragmentB b[Shape::kAcross];

  template <Depth kLeft, Depth kRight, class LeftTile, class RightTile>
  INLINE void load(const LeftTile& left, const RightTile& right, int k) {
    left.template left<kLeft>(a, Shape::row(0), k);
    right.template right<kRight>(b, Shape::col(0), k);
  }

  INLINE void add_to(Accumulator<Shape>& out) const {
    out.each_tile([&](int i, int j) { mma(out.sums[i][j], a[i], b[j]); });
  }
};

// The tile of one step of an operand that spans kOutputs of the block's rows or columns.
template <class Shape, Depth kDepth, int kOutputs>
using StepTile = std::conditional_t<kDepth == kAlongRows, SharedTile<kOutputs, Shape::kDepth>,
                                    SharedTile<Shape::kDepth, kOutputs>>;

// The part of an operand after its first step.
template <class Shape, Depth kDepth, class Source>
INLINE Source after_step(const Source& t) {
  return kDepth == kAlongRows ? from(t, 0, Shape::kDepth) : from(t, Shape::kDepth, 0);
}

// How an operand gets from global memory to the tensor cores. This one is for a plain tensor; packed.cuh and
// slots.cuh have the others. A stage is the address of the operand's kStageBytes for one step.
template <class Source, class Shape, Depth kDepth, int kOutputs>
class Loader {
 public:
  using Tile = StepTile<Shape, kDepth, kOutputs>;
  static constexpr int kStageBytes = Tile::kBytes;

  INLINE explicit Loader(const Source& source) : rest_(source) {}

  // Starts to copy the next step. Steps past the end load zeros and read nothing, which keeps branches out
  // of the main loop.
  INLINE void load_next(uint32_t stage) {
    Tile{stage}.load(rest_);
    rest_ = after_step<Shape, kDepth>(rest_);
  }

  // Called for each step of the right operand in turn, when the thread's own copies have landed and before
  // the barrier that shows them to the block. spare is the shared memory after all stages.
  INLINE void prepare(uint32_t /*stage*/, uint32_t /*spare*/) {}

  // The step that was prepared last.
  INLINE Tile tile(uint32_t stage, uint32_t /*spare*/) const { return {stage}; }

 private:
  Source rest_;
};

// The product of two operands, which start at the block's first output and end where the data ends.
// Their widths are multiples of kVector.
// The constructor starts the first copies, so that other work can hide their latency before add_to.
template <class Shape, Depth kLeft, Depth kRight, class Left = BF16Tensor, class Right = BF16Tensor>
class Matmul {
 public:
  INLINE Matmul(const Left& left, const Right& right) : left_(left), right_(right) {
#pragma unroll 1
    for (int stage = 0; stage < Shape::kStages - 1; stage++) {
      load_next(stage);
    }
    steps_ = divide_up(kLeft == kAlongRows ? left.cols : left.rows, Shape::kDepth);
  }

  // Adds the product to out, and calls step_done(n) when n steps are done. Shared memory is then free.
  template <class Hook>
  INLINE void add_to(Accumulator<Shape>& out, Hook step_done) {
    // The next fragments load while the tensor cores work on the current ones, across steps too.
    Fragments<Shape> fragments[2];
    int stage = 0;
    int free_stage = Shape::kStages - 1;
    await_step(stage);
    load_fragments(fragments[0], stage, 0);
#pragma unroll 1
    for (int step = 0; step < steps_; step++) {
      load_next(free_stage);
#pragma unroll
      for (int slice = 0; slice < kSlices - 1; slice++) {
        load_fragments(fragments[(slice + 1) % 2], stage, slice + 1);
        fragments[slice % 2].add_to(out);
      }
      free_stage = stage;
      stage = stage + 1 == Shape::kStages ? 0 : stage + 1;
      await_step(stage);
      load_fragments(fragments[0], stage, 0);
      fragments[1].add_to(out);
      step_done(step + 1);
    }
    await_copies<0>();
  }

  INLINE void add_to(Accumulator<Shape>& out) {
    add_to(out, [](int) {});
  }

 private:
  using LeftLoader = Loader<Left, Shape, kLeft, Shape::kRows>;
  using RightLoader = Loader<Right, Shape, kRight, Shape::kCols>;
  static constexpr int kStageBytes = LeftLoader::kStageBytes + RightLoader::kStageBytes;
  static constexpr int kSlices = Shape::kDepth / kMmaDepth;
  static_assert(kSlices % 2 == 0);

  static INLINE uint32_t left_stage(int stage) { return shared_memory() + stage * kStageBytes; }
  static INLINE uint32_t right_stage(int stage) { return left_stage(stage) + LeftLoader::kStageBytes; }
  static INLINE uint32_t spare() { return left_stage(Shape::kStages); }

  INLINE void load_next(int stage) {
    left_.load_next(left_stage(stage));
    right_.load_next(right_stage(stage));
    commit_copies();
  }

  INLINE void await_step(int stage) {
    await_own_copies<Shape::kStages - 2>();
    right_.prepare(right_stage(stage), spare());
    __syncthreads();
  }

  INLINE void load_fragments(Fragments<Shape>& dst, int stage, int slice) const {
    dst.template load<kLeft, kRight>(typename LeftLoader::Tile{left_stage(stage)},
                                     right_.tile(right_stage(stage), spare()), slice * kMmaDepth);
  }

  LeftLoader left_;
  RightLoader right_;
  int steps_;
};
