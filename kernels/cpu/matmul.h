// Products with frozen weights: x·Wᵀ and dy·W.
//
// A task owns a block of the output and walks the sum in slices of SLICE_DEPTH. A tile of MATMUL_ROWS
// rows of one slice stays in the first-level cache while the slice's weights stream past from the second.
// Each output is one accumulator, stored and reloaded between slices, so no blocking changes its bits.
#pragma once

#include "matrix.h"

#define SLICE_DEPTH 256
#define BLOCK_ROWS 240
#define BLOCK_PANELS 12
#define INPUT_STRIDE (SLICE_DEPTH + LINE_FLOATS)  // keeps the rows of a tile in different cache sets
#define LINE_VECTORS (LINE_WORDS / LANES)

struct matmul {
  struct tensor dst, x;
  struct matrix weight;
  bool backward;  // dst = x·W instead of x·Wᵀ
  long row_blocks, column_blocks;
};

struct block {
  struct range rows, cols;
};

struct matmul_scratch {
  float inputs[MATMUL_ROWS * INPUT_STRIDE];
  float edge[MATMUL_ROWS * PANEL];
  uint32_t transposed[BLOCK_PANELS * SLICE_DEPTH * LINE_WORDS];
};
_Static_assert(sizeof(struct matmul_scratch) <= SCRATCH_BYTES, "scratch is too small");

// One tile of rows times one panel, over one slice.
struct tile {
  float* dst;
  long stride;
  const float* inputs;
  const uint32_t* lines;
  const uint32_t* upcoming;  // as many lines to fetch for a later tile
  long depth;
  bool resume;
};

// Computes the outputs in `vectors` registers of each line, from `word` on.
INLINE void multiply_words(const struct tile* t, int rows, int vectors, int word) {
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
  const uint32_t* upcoming = t->upcoming;
  for (const float *x = t->inputs, *end = x + t->depth; x < end; x++) {
    __builtin_prefetch(upcoming, 0, 2);
    UNROLLED for (int v = 0; v < vectors; v++) {
      vec pairs = load(line + v * LANES);
      vec lower = lower_weights(pairs);
      vec upper = upper_weights(pairs);
      UNROLLED for (int r = 0; r < rows; r++) {
        // The first form has more loads and the second more instructions. A core has room for a mix.
        const float* input = x + r * INPUT_STRIDE;
        if (r % 2 == 0) {
          sums[r][v][0] = fused_from(input, lower, sums[r][v][0]);
          sums[r][v][1] = fused_from(input, upper, sums[r][v][1]);
        } else {
          sums[r][v][0] = fused(splat(*input), lower, sums[r][v][0]);
          sums[r][v][1] = fused(splat(*input), upper, sums[r][v][1]);
        }
      }
    }
    line += LINE_WORDS;
    upcoming += LINE_WORDS;
  }
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      store(dst + r * stride + v * LANES, sums[r][v][0]);
      store(dst + r * stride + v * LANES + LINE_WORDS, sums[r][v][1]);
    }
  }
}

INLINE void multiply_rows(const struct tile* t, int rows) {
  int vectors = rows * LINE_VECTORS <= MATMUL_ROWS ? LINE_VECTORS : 1;
  _Pragma("GCC unroll 1") for (int word = 0; word < LINE_WORDS; word += vectors * LANES) {
    multiply_words(t, rows, vectors, word);
  }
}

// Picks the code for this number of rows, which must be a constant for the sums to be registers.
NOINLINE void multiply_tile(const struct tile* t, long rows) {
  UNROLLED for (int constant = 1; constant <= MATMUL_ROWS; constant++) {
    if (rows == constant) {
      multiply_rows(t, constant);
    }
  }
}

// Computes a tile that has fewer than PANEL columns in scratch memory.
static void multiply_edge(struct tile t, long rows, long cols, float* edge) {
  struct tile whole = t;
  whole.dst = edge;
  whole.stride = PANEL;
  for (long r = 0; t.resume && r < rows; r++) {
    memcpy(edge + r * PANEL, t.dst + r * t.stride, cols * sizeof(float));
  }
  multiply_tile(&whole, rows);
  for (long r = 0; r < rows; r++) {
    memcpy(t.dst + r * t.stride, edge + r * PANEL, cols * sizeof(float));
  }
}

// The weights for one slice of a block.
struct slice {
  long first, depth;
  const uint32_t* lines;  // of the first panel
  long panel_words;
};

static struct slice forward_slice(const struct matmul* m, struct range cols, long first, long depth) {
  return (struct slice){first, depth, line_of(m->weight, cols.first / PANEL, first), panel_words(m->weight)};
}

// Transposing on the way costs a few percent, where a second copy of the weights would double the memory.
static struct slice backward_slice(const struct matmul* m, struct range cols, long first, long depth,
                                   uint32_t* transposed) {
  long words_per_panel = round_up(depth, PANEL) * LINE_WORDS;
  for (long k = 0; k < depth; k += PANEL) {
    uint32_t* dst = transposed + k * LINE_WORDS;
    for (long col = cols.first; col < cols.end; col += PANEL) {
      transpose_lines(dst, line_of(m->weight, (first + k) / PANEL, col));
      dst += words_per_panel;
    }
  }
  return (struct slice){first, depth, transposed, words_per_panel};
}

static void multiply_slice(const struct matmul* m, struct block b, struct slice s,
                           struct matmul_scratch* scratch) {
  long rows = b.rows.end - b.rows.first;
  for (long r = 0; r < rows; r++) {
    copy_floats(scratch->inputs + r * INPUT_STRIDE, row_of(m->x, b.rows.first + r) + s.first, s.depth);
  }
  struct tile t = {.stride = m->dst.stride,
                   .inputs = scratch->inputs,
                   .lines = s.lines,
                   .depth = s.depth,
                   .resume = s.first > 0};
  for (long col = b.cols.first; col < b.cols.end; col += PANEL) {
    t.dst = row_of(m->dst, b.rows.first) + col;
    t.upcoming = col + PANEL < b.cols.end ? t.lines + s.panel_words : s.lines + s.depth * LINE_WORDS;
    if (col + PANEL <= b.cols.end) {
      multiply_tile(&t, rows);
    } else {
      multiply_edge(t, rows, b.cols.end - col, scratch->edge);
    }
    t.lines += s.panel_words;
  }
}

static void multiply_block(const struct matmul* m, struct block b, struct matmul_scratch* scratch) {
  long rows = b.rows.end - b.rows.first;
  long tiles = divide_up(rows, MATMUL_ROWS);
  long step = round_up(divide_up(m->x.cols, divide_up(m->x.cols, SLICE_DEPTH)), PANEL);
  for (long first = 0; first < m->x.cols; first += step) {
    long depth = least(step, m->x.cols - first);
    struct slice s = m->backward ? backward_slice(m, b.cols, first, depth, scratch->transposed)
                                 : forward_slice(m, b.cols, first, depth);
    for (long i = 0; i < tiles; i++) {
      struct range part = share(rows, tiles, i);
      struct block strip = {{b.rows.first + part.first, b.rows.first + part.end}, b.cols};
      multiply_slice(m, strip, s, scratch);
    }
  }
}

// Cuts the output into blocks that fit the caches and come out even among the threads.
static long divide_matmul(struct matmul* m, long threads) {
  long panels = divide_up(m->dst.cols, PANEL);
  m->row_blocks = divide_up(m->dst.rows, BLOCK_ROWS);
  m->column_blocks = divide_up(panels, BLOCK_PANELS);
  for (;; m->column_blocks++) {
    long blocks = m->row_blocks * m->column_blocks;
    if (blocks % threads == 0 || blocks >= 8 * threads || m->column_blocks == panels) {
      return blocks;
    }
  }
}

static struct block matmul_block(const struct matmul* m, long index) {
  struct range panels = share(divide_up(m->dst.cols, PANEL), m->column_blocks, index % m->column_blocks);
  return (struct block){
      .rows = share(m->dst.rows, m->row_blocks, index / m->column_blocks),
      .cols = {panels.first * PANEL, least(panels.end * PANEL, m->dst.cols)},
  };
}
