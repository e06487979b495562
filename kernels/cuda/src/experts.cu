// The matmul of every expert over its slots, and its backward for dx. A block takes one of the grouping's
// tiles, and is then a block of the dense matmul whose rows lie scattered.
#include "linear.cuh"
#include "packed.cuh"
#include "slots.cuh"

namespace {

INLINE BF16Tensor skip_bytes(BF16Tensor w, int64_t bytes) {
  w.data = reinterpret_cast<bf16*>(reinterpret_cast<char*>(w.data) + bytes);
  return w;
}

INLINE PackedMatrix skip_bytes(PackedMatrix w, int64_t bytes) {
  w.codes += bytes;
  w.scales += bytes;
  return w;
}

template <class Shape, class Weight>
INLINE void expert_linear(const ExpertLinearParams& p, const Weight& first) {
  Place place = find_place<Shape>(p);
  SlotGroup group = p.grouping.tiles[place.row / Shape::kRows];
  if (group.count == 0) {
    return;
  }
  int col = place.col_tile * Shape::kCols;
  Weight weight = from(skip_bytes(first, group.expert * p.expert_bytes), col, 0);
  Accumulator<Shape> out;
  Matmul<Shape, kAlongRows, kAlongRows, Slots, Weight>(slots_of(p.x, p.grouping, group), weight).add_to(out);
  Slots u = slots_of(p.u, p.grouping, group);
  for (int row = 0; p.site.rank > 0 && row < u.rows;) {
    Run run = find_run(p.site, u, row, group.expert);
    add_low_rank(out, until(u, run.end_row, run.block.rank), from(matrix_b(p.site, run.block, 0), 0, col),
                 row);
    row = run.end_row;
  }
  if (p.bias.data != nullptr) {
    add_bias(out, at(p.bias, group.expert, col), p.bias.cols - col);
  }
  store_rounded(from(slots_of(p.dst, p.grouping, group), 0, col), out);
}

template <class Shape, class Weight>
INLINE void expert_linear_backward(const ExpertLinearParams& p, const Weight& first) {
  Place place = find_place<Shape>(p);
  SlotGroup group = p.grouping.tiles[place.row / Shape::kRows];
  if (group.count == 0) {
    return;
  }
  int col = place.col_tile * Shape::kCols;
  Weight weight = from(skip_bytes(first, group.expert * p.expert_bytes), 0, col);
  Accumulator<Shape> out;
  Matmul<Shape, kAlongRows, kDownColumns, Slots, Weight>(slots_of(p.x, p.grouping, group), weight)
      .add_to(out);
  if (p.site.rank > 0) {
    LoraBlock block = find_expert_block(p.site, 0, group.expert);
    add_low_rank(out, slots_of(p.u, p.grouping, group), from(matrix_a(p.site, block), 0, col), 0);
  }
  store_rounded(from(slots_of(p.dst, p.grouping, group), 0, col), out);
}

}  // namespace

KERNEL(kThreads, 2) expert_linear_large(ExpertLinearParams p) {
  expert_linear<Large>(p, p.plain);
}
KERNEL(kThreads, 3) expert_linear_medium(ExpertLinearParams p) {
  expert_linear<Medium>(p, p.plain);
}
KERNEL(kThreads, 3) expert_linear_thin(ExpertLinearParams p) {
  expert_linear<Thin>(p, p.plain);
}
KERNEL(kThreads, 2) expert_linear_backward_large(ExpertLinearParams p) {
  expert_linear_backward<Large>(p, p.plain);
}

KERNEL(kThreads, 2) packed_expert_linear_large(ExpertLinearParams p) {
  expert_linear<Large>(p, p.packed);
}
KERNEL(kThreads, 3) packed_expert_linear_medium(ExpertLinearParams p) {
  expert_linear<Medium>(p, p.packed);
}
KERNEL(kThreads, 4) packed_expert_linear_thin(ExpertLinearParams p) {
  expert_linear<Thin>(p, p.packed);
}
KERNEL(kThreads, 2) packed_expert_linear_backward_large(ExpertLinearParams p) {
  expert_linear_backward<Large>(p, p.packed);
}
