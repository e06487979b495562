// Register-blocked products of small fp32 matrices, for adapters and attention.
#pragma once

#include "prefetch.h"

#define PRODUCT_ROWS 6

// c = a·b, or c += a·b. Each output is one accumulator that walks depth upwards.
struct product {
  float* c;
  long c_stride;
  const float* a;  // element (row, k) is at row * a_stride + k * a_step
  long a_stride, a_step;
  const float* b;
  long b_stride;
  long rows, cols, depth;
  bool add;
  const float* upcoming;  // optional: a matrix of b's shape, to fetch for a later product
  long upcoming_stride;
};

// Computes a tile of `vectors` registers across, of which each has `lanes` columns.
INLINE void product_tile(const struct product* p, long row, long col, int rows, int vectors, long lanes) {
  vec sums[PRODUCT_ROWS][PRODUCT_VECTORS];
  long c_stride = p->c_stride;
  float* c = p->c + row * c_stride + col;
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      sums[r][v] = p->add ? load_upto(c + r * c_stride + v * LANES, lanes) : splat(0);
    }
  }
  const float* a = p->a + row * p->a_stride;
  const float* b = p->b + col;
  // Each of the first tiles of a column fetches one of its vectors. The others ask for what they have.
  bool fetches = p->upcoming != NULL && row < vectors * PRODUCT_ROWS;
  uintptr_t upcoming = (uintptr_t)(fetches ? p->upcoming + col + row / PRODUCT_ROWS * LANES : a);
  long upcoming_step = fetches ? p->upcoming_stride * sizeof(float) : 0;
  for (long k = p->depth; k > 0; k--) {
    fetch_line(upcoming);
    upcoming += upcoming_step;
    vec across[PRODUCT_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) {
      across[v] = load_upto(b + v * LANES, lanes);
    }
    UNROLLED for (int r = 0; r < rows; r++) {
      vec factor = splat(a[r * p->a_stride]);
      UNROLLED for (int v = 0; v < vectors; v++) {
        sums[r][v] = fused(factor, across[v], sums[r][v]);
      }
    }
    a += p->a_step;
    b += p->b_stride;
  }
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      store_upto(c + r * c_stride + v * LANES, sums[r][v], lanes);
    }
  }
}

// Picks the code for this shape of tile. With no whole vector, it computes the last few columns.
NOINLINE void any_product_tile(const struct product* p, long row, long col, long rows, long vectors) {
  UNROLLED for (int r = 1; r <= PRODUCT_ROWS; r++) {
    if (rows != r) {
      continue;
    }
    UNROLLED for (int v = 1; v <= PRODUCT_VECTORS; v++) {
      if (vectors == v) {
        product_tile(p, row, col, r, v, LANES);
      }
    }
    if (vectors == 0) {
      product_tile(p, row, col, r, 1, p->cols % LANES);
    }
  }
}

NOINLINE void multiply(const struct product* p) {
  for (long row = 0; row < p->rows; row += PRODUCT_ROWS) {
    for (long col = 0; col < p->cols;) {
      long vectors = least((p->cols - col) / LANES, PRODUCT_VECTORS);
      any_product_tile(p, row, col, least(p->rows - row, PRODUCT_ROWS), vectors);
      col += most(vectors, 1) * LANES;
    }
  }
}

// A tile of dot products has one per lane.
#define DOT_COLS 4
#define DOT_ROWS (LANES / DOT_COLS)

INLINE void dot_step(vec* sums, const float* const* a, const float* b, long depth, long k, long lanes) {
  vec left[DOT_ROWS];
  UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
    left[r] = load_upto(a[r] + k, lanes);
  }
  UNROLLED for (int c = 0; c < DOT_COLS; c++) {
    vec right = load_upto(b + c * depth + k, lanes);
    UNROLLED for (int r = 0; r < DOT_ROWS; r++) {
      sums[r * DOT_COLS + c] = fused(left[r], right, sums[r * DOT_COLS + c]);
    }
  }
}

// Returns dot(a[r], row c of b) in lane r * DOT_COLS + c, with the bits of dot.
INLINE vec dot_tile(const float* const* a, const float* b, long depth) {
  vec partial[LANES][SUM_VECTORS];
  long whole = depth / SUM_LANES * SUM_LANES;
  for (int v = 0; v < SUM_VECTORS; v++) {
    vec sums[LANES] = {0};
    long k = v * LANES;
    for (; k < whole; k += SUM_LANES) {
      dot_step(sums, a, b, depth, k, LANES);
    }
    if (whole < depth) {
      dot_step(sums, a, b, depth, k, depth - k);
    }
    UNROLLED for (int i = 0; i < LANES; i++) {
      partial[i][v] = sums[i];
    }
  }
  vec folded[LANES];
  UNROLLED for (int i = 0; i < LANES; i++) {
    folded[i] = fold_vectors(partial[i]);
  }
  return fold_each(folded);
}

// Sets c = scale·a·bᵀ, where b is dense, with c.cols rows: a multiple of DOT_COLS.
NOINLINE void multiply_transposed(struct view c, struct view a, const float* b, float scale) {
  for (long row = 0; row < a.rows; row += DOT_ROWS) {
    long rows = least(a.rows - row, DOT_ROWS);
    const float* left[DOT_ROWS];
    for (long r = 0; r < DOT_ROWS; r++) {
      left[r] = view_row(a, row + least(r, rows - 1));
    }
    for (long col = 0; col < c.cols; col += DOT_COLS) {
      float dots[LANES];
      store(dots, dot_tile(left, b + col * a.cols, a.cols) * scale);
      for (long r = 0; r < rows; r++) {
        memcpy(view_row(c, row + r) + col, dots + r * DOT_COLS, DOT_COLS * sizeof(float));
      }
    }
  }
}
