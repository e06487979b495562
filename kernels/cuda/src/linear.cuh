// The frozen matmul with the adapter's rank as extra steps of depth, and its backward for dx.
#pragma once

#include "matmul.cuh"
#include "site.cuh"

constexpr int kRankStep = 64;
constexpr int kBandTiles = 8;

struct Place {
  int row;       // of the tile's first output
  int col_tile;  // counted across all parts
};

// Blocks go down a band of row tiles before they move right, so that those which run together share
// both operands in L2.
template <class Shape, class Params>
INLINE Place find_place(const Params& p) {
  int band_blocks = kBandTiles * p.col_tiles;
  int first_tile = blockIdx.x / band_blocks * kBandTiles;
  int height = min(kBandTiles, p.row_tiles - first_tile);
  int index = blockIdx.x % band_blocks;
  return {(first_tile + index % height) * Shape::kRows, index / height};
}

// Adds a·b to the rows from first_row to end_row of a warp's 16.
template <int kCount>
INLINE void add_to_rows(Sums (&out)[kCount], const FragmentA& a, const FragmentB (&b)[kCount], int first_row,
                        int end_row) {
#pragma unroll
  for (int j = 0; j < kCount; j++) {
    Sums sums = out[j];
    mma(sums, a, b[j]);
#pragma unroll
    for (int value = 0; value < 4; value++) {
      int row = lane_row(value / 2);
      out[j][value] = row >= first_row && row < end_row ? sums[value] : out[j][value];
    }
  }
}

// Fills the tile from the top left of src, by the next await_copies.
template <class Tile>
INLINE void fill(const Tile& tile, const BF16Tensor& src) {
  tile.load_ragged(src, 0);
}

template <class Tile>
INLINE void store_tile(const BF16Tensor& dst, const Tile& tile) {
  tile.store(dst);
}

// Adds u·matrix to the tile's rows from first_row to u's last. Other rows keep their bits, even if the
// matrix is not finite: one adapter that diverges must not reach the others.
template <class Shape, class Left, class Right>
INLINE void add_low_rank(Accumulator<Shape>& out, const Left& u, const Right& matrix, int first_row) {
  SharedTile<Shape::kRows, kRankStep> left{shared_memory()};
  SharedTile<kRankStep, Shape::kCols> right{left.base + left.kBytes};
#pragma unroll 1
  for (int done = 0; done < matrix.rows; done += kRankStep) {
    left.load_ragged(from(u, 0, done), first_row);
    fill(right, from(matrix, done, 0));
    commit_copies();
    await_copies<0>();
#pragma unroll 1
    for (int k = 0; k < min(kRankStep, matrix.rows - done); k += kMmaDepth) {
      FragmentB b[Shape::kAcross];
      right.template right<kDownColumns>(b, Shape::col(0), k);
#pragma unroll
      for (int i = 0; i < Shape::kDown; i++) {
        int row = Shape::row(i);
        if (row + kMmaRows > first_row && row < u.rows) {
          FragmentA a[1];
          left.template left<kAlongRows>(a, row, k);
          add_to_rows(out.sums[i], a[0], b, first_row - row, u.rows - row);
        }
      }
    }
    __syncthreads();
  }
}

// The columns of u that a block of the given rank uses, for the rows before end_row.
INLINE BF16Tensor part_of_u(const LinearParams& p, int part, int rank, int end_row) {
  return until(from(p.u, 0, part * p.site.rank), end_row, rank);
}

template <class Shape>
INLINE void add_bias(Accumulator<Shape>& out, const float* bias, int cols) {
  out.each_pair([&](int, int col, float& first, float& second) {
    if (col < cols) {
      first += bias[col];
    }
    if (col + 1 < cols) {
      second += bias[col + 1];
    }
  });
}

// Goes through shared memory, so that each thread writes 16 bytes.
template <class Shape, class Tensor>
INLINE void store_rounded(const Tensor& dst, const Accumulator<Shape>& out) {
  SharedTile<Shape::kRows, Shape::kCols> tile{shared_memory()};
  out.each_tile([&](int i, int j) { tile.put(Shape::row(i), Shape::col(j), out.sums[i][j]); });
  __syncthreads();
  store_tile(dst, tile);
}

template <class Shape>
INLINE void store_wide(const F32Tensor& dst, Accumulator<Shape>& out) {
  out.each_pair([&](int row, int col, float first, float second) {
    if (row < dst.rows && col + 1 < dst.cols) {
      *reinterpret_cast<float2*>(at(dst, row, col)) = {first, second};
    } else if (row < dst.rows && col < dst.cols) {
      *at(dst, row, col) = first;
    }
  });
}

// Each part has column tiles of its own, so that a block needs one B for each adapter.
template <class Shape, class Weight>
INLINE void linear(const LinearParams& p, const Weight& weight) {
  Place place = find_place<Shape>(p);
  int part = 0;
  while (place.col_tile * Shape::kCols >= part_width(p.site, part)) {
    place.col_tile -= divide_up(part_width(p.site, part), Shape::kCols);
    part++;
  }
  int part_col = place.col_tile * Shape::kCols;
  int col = part_start(p.site, part) + part_col;
  int cols = part_width(p.site, part) - part_col;
  int rows = min(Shape::kRows, p.x.rows - place.row);

  Accumulator<Shape> out;
  Matmul<Shape, kAlongRows, kAlongRows, BF16Tensor, Weight> base(from(p.x, place.row, 0),
                                                                 until(from(weight, col, 0), cols, p.x.cols));
  int adapted_end = p.site.rank > 0 ? place.row + rows : 0;
  Run run = find_run(p.site, place.row, adapted_end, part);
  base.add_to(out);
  for (; run.first_row < adapted_end; run = find_run(p.site, run.end_row, adapted_end, part)) {
    BF16Tensor u = from(part_of_u(p, part, run.block.rank, run.end_row), place.row, 0);
    add_low_rank(out, u, from(matrix_b(p.site, run.block, part), 0, part_col), run.first_row - place.row);
  }
  if (p.bias != nullptr) {
    add_bias(out, p.bias + col, cols);
  }
  if (p.wide_dst.data != nullptr) {
    store_wide({at(p.wide_dst, place.row, col), rows, cols, p.wide_dst.stride}, out);
  } else {
    store_rounded(until(from(p.dst, place.row, col), rows, cols), out);
  }
}

template <class Shape, class Weight>
INLINE void linear_backward(const LinearParams& p, const Weight& matrix) {
  Place place = find_place<Shape>(p);
  int col = place.col_tile * Shape::kCols;
  Accumulator<Shape> out;
  BF16Tensor dy = from(p.x, place.row, 0);
  Weight weight = from(matrix, 0, col);
  // The vocabulary may have any size. Its last few columns, which border on garbage, go separately.
  int whole = dy.cols / kVector * kVector;
  Matmul<Shape, kAlongRows, kDownColumns, BF16Tensor, Weight>(until(dy, dy.rows, whole),
                                                              until(weight, whole, weight.cols))
      .add_to(out);
  add_low_rank(out, from(dy, 0, whole), from(weight, whole, 0), 0);
#pragma unroll 1
  for (int part = 0; p.site.rank > 0 && part < kMaxParts && part_width(p.site, part) > 0; part++) {
    LoraBlock block = find_block(p.site, 0, part);
    BF16Tensor du = from(part_of_u(p, part, block.rank, p.u.rows), place.row, 0);
    add_low_rank(out, du, from(matrix_a(p.site, block), 0, col), 0);
  }
  store_rounded(from(p.dst, place.row, col), out);
}
