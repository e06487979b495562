// The register tile of a matmul with frozen weights.
#pragma once

#include "matrix.h"
#include "prefetch.h"

#define SLICE_DEPTH 256
#define INPUT_STRIDE (SLICE_DEPTH + LINE_FLOATS)  // keeps the rows of a tile in different cache sets
#define TILE_STREAMS \
  4  // also the steps of the sum in one turn of a tile's loop, which fetches once from each

// One tile of rows times one panel, over one slice.
struct tile {
  float* dst;
  long stride;
  const float* inputs;
  const uint32_t* lines;
  bool decoded;                         // a line is PANEL floats, instead of bf16 pairs
  struct stream streams[TILE_STREAMS];  // what to fetch for later tiles
  long depth;
  bool resume;
};

// Adds one input of each row, times its line of weights.
INLINE void multiply_line(vec sums[][LINE_VECTORS][2], const float* x, const uint32_t* line, int rows,
                          int vectors, bool decoded) {
  UNROLLED for (int v = 0; v < vectors; v++) {
    vec first = load(line + v * LANES);
    vec lower = decoded ? first : lower_weights(first);
    vec upper = decoded ? load(line + v * LANES + LINE_WORDS) : upper_weights(first);
    UNROLLED for (int r = 0; r < rows; r++) {
      // The first form has more loads and the second more instructions. A core has room for a mix.
      const float* input = x + r * INPUT_STRIDE;
      if (r % 2 == 0) {
        sums[r][v][0] = fused_from(input, lower, sums[r][v][0]);
        sums[r][v][1] = fused_from(input, upper, sums[r][v][1]);
      } else {
        sums[r][v][0] = fused_into(splat(*input), lower, sums[r][v][0]);
        sums[r][v][1] = fused_into(splat(*input), upper, sums[r][v][1]);
      }
    }
  }
}

// Computes the outputs in `vectors` registers of each line, from `word` on.
INLINE void multiply_words(const struct tile* t, int rows, int vectors, int word, bool decoded) {
  const int line_words = decoded ? PANEL : LINE_WORDS;
  vec sums[MATMUL_ROWS][LINE_VECTORS][2];
  float* dst = t->dst + word;
  long stride = t->stride;
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[r][v][0] = t->resume ? load(dst + r * stride + v * LANES) : splat(0);
      sums[r][v][1] = t->resume ? load(dst + r * stride + v * LANES + LINE_WORDS) : splat(0);
    }
  }
  const uint32_t* line = t->lines + word;
  // Each pass over the lines fetches its share.
  uintptr_t upcoming[TILE_STREAMS];
  long steps[TILE_STREAMS];
  UNROLLED for (int i = 0; i < TILE_STREAMS; i++) {
    struct stream s = t->streams[i];
    upcoming[i] = s.first + s.step * (t->depth / TILE_STREAMS) * word / LINE_WORDS;
    steps[i] = s.step * vectors / LINE_VECTORS;
  }
  const float* x = t->inputs;
  for (const float* end = x + t->depth / TILE_STREAMS * TILE_STREAMS; x < end; x += TILE_STREAMS) {
    UNROLLED for (int i = 0; i < TILE_STREAMS; i++) {
      fetch_line(upcoming[i]);
      upcoming[i] += steps[i];
      multiply_line(sums, x + i, line + i * line_words, rows, vectors, decoded);
    }
    line += TILE_STREAMS * line_words;
  }
  _Pragma("GCC unroll 1") for (long k = 0; k < t->depth % TILE_STREAMS; k++) {
    multiply_line(sums, x + k, line + k * line_words, rows, vectors, decoded);
  }
  __asm__("" : "+r"(dst), "+r"(stride));  // or each row's address would hold a register throughout the loop
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      store(dst + r * stride + v * LANES, sums[r][v][0]);
      store(dst + r * stride + v * LANES + LINE_WORDS, sums[r][v][1]);
    }
  }
}

INLINE void multiply_rows(const struct tile* t, int rows, bool decoded) {
  int vectors = rows * LINE_VECTORS <= MATMUL_ROWS ? LINE_VECTORS : 1;
  _Pragma("GCC unroll 1") for (int word = 0; word < LINE_WORDS; word += vectors * LANES) {
    multiply_words(t, rows, vectors, word, decoded);
  }
}

// Picks the code for this number of rows, which must be a constant for the sums to be registers.
INLINE void multiply_any_rows(const struct tile* t, long rows, bool decoded) {
  UNROLLED for (int constant = 1; constant <= MATMUL_ROWS; constant++) {
    if (rows == constant) {
      multiply_rows(t, constant, decoded);
    }
  }
}

NOINLINE void multiply_bf16_tile(const struct tile* t, long rows) {
  multiply_any_rows(t, rows, false);
}

NOINLINE void multiply_decoded_tile(const struct tile* t, long rows) {
  multiply_any_rows(t, rows, true);
}

// Computes dst. If it has slots, or fewer than PANEL columns, the sums pass through scratch memory.
INLINE void multiply_tile(struct tile* t, struct view dst, float* scratch) {
  bool in_place = dst.slots == NULL && dst.cols == PANEL;
  struct view sums = in_place ? dst : strided_view(scratch, dst.rows, dst.cols, PANEL);
  if (!in_place && t->resume) {
    copy_view(sums, dst);
  }
  t->dst = view_row(sums, 0);
  t->stride = sums.stride;
  (t->decoded ? multiply_decoded_tile : multiply_bf16_tile)(t, dst.rows);
  if (!in_place) {
    copy_view(dst, sums);
  }
}
