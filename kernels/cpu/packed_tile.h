// The register tile for a few rows and packed weights. It decodes in registers, and walks whole panels, each
// of which is one stream from memory. Arithmetic sets the pace: a look-up and a product for each
// multiply-add.
#pragma once

#include "packed.h"
#include "view.h"

#define CODES_AHEAD 2048  // bytes by which fetching leads decoding

struct packed_tile {
  float* dst;  // with rows PANEL apart
  const float* inputs[PACKED_ROWS];
  const struct matrix* weight;
  long panel;
};

// Adds CODE_INPUTS inputs of each row, from k on, times a register of their codes.
INLINE void multiply_codes(vec sums[][2], const float* const* inputs, long k, const uint8_t* codes,
                           struct levels l, const vec scales[2], int rows) {
  UNROLLED for (int upper = 0; upper < 2; upper++) {
    vec weights[CODE_INPUTS];
    decode(weights, codes, upper, l, scales[upper]);
    UNROLLED for (int r = 0; r < rows; r++) {
      const float* x = inputs[r] + k;
      __asm__ volatile("" : "+r"(x));  // or the inputs would stay in registers, and push the sums out
      UNROLLED for (int i = 0; i < CODE_INPUTS; i++) {
        sums[r][upper] = fused_from(x + i, weights[i], sums[r][upper]);
      }
    }
  }
}

// Computes the outputs in `vectors` registers of each line, from `word` on.
INLINE void multiply_packed_words(const struct packed_tile* t, int rows, int vectors, int word) {
  struct matrix w = *t->weight;
  struct levels levels = load_levels(t->weight->levels);
  vec sums[LINE_VECTORS][PACKED_ROWS][2] = {0};
  const uint8_t* block = block_of(w, t->panel, 0);
  for (long k = 0; k < w.cols; block += block_bytes(w)) {
    vec scales[LINE_VECTORS][2];
    UNROLLED for (int v = 0; v < vectors; v++) {
      scales[v][0] = load_scales(w, block, word + v * LANES);
      scales[v][1] = load_scales(w, block, word + v * LANES + LINE_WORDS);
    }
    const uint8_t* line = block + word * sizeof(uint32_t);
    _Pragma("GCC unroll 1") for (long end = k + block_inputs(w); k < end; k += CODE_INPUTS) {
      __builtin_prefetch(line + CODES_AHEAD);
      UNROLLED for (int v = 0; v < vectors; v++) {
        multiply_codes(sums[v], t->inputs, k, line + v * sizeof(vec), levels, scales[v], rows);
      }
      line += LINE_BYTES;
    }
    __builtin_prefetch(line + CODES_AHEAD);  // two more lines make up for the scales
    __builtin_prefetch(line + CODES_AHEAD + LINE_BYTES);
  }
  UNROLLED for (int r = 0; r < rows; r++) {
    UNROLLED for (int v = 0; v < vectors; v++) {
      float* dst = t->dst + r * PANEL + word + v * LANES;
      store(dst, sums[v][r][0]);
      store(dst + LINE_WORDS, sums[v][r][1]);
    }
  }
}

NOINLINE void multiply_packed_tile(const struct packed_tile* t, long rows) {
  UNROLLED for (int constant = 1; constant <= PACKED_ROWS; constant++) {
    if (rows == constant) {
      int vectors = constant * LINE_VECTORS <= PACKED_ROWS ? LINE_VECTORS : 1;
      _Pragma("GCC unroll 1") for (int word = 0; word < LINE_WORDS; word += vectors * LANES) {
        multiply_packed_words(t, constant, vectors, word);
      }
    }
  }
}

// Sets dst, of at most PACKED_ROWS by PANEL, to x times the outputs of a panel.
static void multiply_packed(struct view dst, struct view x, const struct matrix* w, long panel) {
  float sums[PACKED_ROWS * PANEL];
  struct packed_tile t = {.dst = sums, .weight = w, .panel = panel};
  for (long r = 0; r < x.rows; r++) {
    t.inputs[r] = view_row(x, r);
  }
  multiply_packed_tile(&t, dst.rows);
  copy_view(dst, strided_view(sums, dst.rows, dst.cols, PANEL));
}
