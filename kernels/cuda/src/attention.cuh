// What attention's forward and backward share.
#pragma once

#include "tile.cuh"

// Two tiles of equal shape that load together, in one of kAttentionStages buffers from base on.
template <int kRows, int kDim>
struct TilePair {
  using Tile = SharedTile<kRows, kDim>;
  static constexpr int kBytes = 2 * Tile::kBytes;

  Tile first, second;

  INLINE TilePair(uint32_t base, unsigned step)
      : first{base + step % kAttentionStages * kBytes}, second{first.base + Tile::kBytes} {}
};

// The first position that a query sees.
INLINE int window_start(int position, int window) {
  return max(position + 1 - window, 0);
}

// Whether a query sees the key that is `distance` positions before it. A later key's is negative.
INLINE bool in_window(int distance, int window) {
  return static_cast<unsigned>(distance) < static_cast<unsigned>(window);
}

// Adds the dot product of each of a's 16 rows from first_row on with each row of b.
template <int kCount, int kRowsOfA, int kDim>
INLINE void add_dots(Sums (&sums)[kCount], const SharedTile<kRowsOfA, kDim>& a, int first_row,
                     const SharedTile<kCount * kMmaCols, kDim>& b) {
#pragma unroll
  for (int k = 0; k < kDim; k += kMmaDepth) {
    FragmentA rows[1];
    a.template left<kAlongRows>(rows, first_row, k);
    add_product<kAlongRows>(sums, rows[0], b, 0, k);
  }
}

// Adds the tile's rows, from column first_col on, weighted by the bf16 roundings of weights.
template <int kOutputs, int kCount, class Tile>
INLINE void add_weighted_rows(Sums (&out)[kOutputs], const Sums (&weights)[kCount], const Tile& tile,
                              int first_col) {
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    add_product<kDownColumns>(out, to_fragment(weights[i], weights[i + 1]), tile, first_col, i * kMmaCols);
  }
}

// Calls visit(i, value, half, col) for each of the lane's values in a row of tiles of sums. col is counted
// from lane_col(), which makes it a constant that needs no register.
template <int kCount, class Visit>
INLINE void each_value(const Sums (&)[kCount], Visit visit) {
#pragma unroll
  for (int i = 0; i < kCount; i++) {
#pragma unroll
    for (int value = 0; value < 4; value++) {
      visit(i, value, value / 2, i * kMmaCols + value % 2);
    }
  }
}

// Returns value·factor. A zero comes out positive, whichever masked tiles went into it.
INLINE float scaled(float value, float factor) {
  return fmaf(value, factor, 0.0f);
}

// In 16 columns of a row, a lane has a pair from each half, and a request for one half would use half a
// sector. This trades the two pairs for the four columns from run_col() on, or back. The whole warp calls it.
INLINE uint2 trade_pairs(uint2 pairs) {
  bool odd = lane_index() % 2 == 1;
  uint32_t received = __shfl_xor_sync(kAllLanes, odd ? pairs.x : pairs.y, 1);
  return {odd ? received : pairs.x, odd ? pairs.y : received};
}

INLINE int run_col() {
  return lane_col() / 4 * 4 + lane_index() % 2 * kMmaCols;
}

// Writes one of the lane's two rows, times factor, from dst on, if it is present. The whole warp calls it.
template <int kCount>
INLINE void store_row(bf16* dst, const Sums (&sums)[kCount], int half, float factor, bool present) {
  auto pair = [&](int i) {
    return pack(scaled(sums[i][2 * half], factor), scaled(sums[i][2 * half + 1], factor));
  };
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    uint2 run = trade_pairs({pair(i), pair(i + 1)});
    if (present) {
      *reinterpret_cast<uint2*>(dst + i * kMmaCols + run_col()) = run;
    }
  }
}
