// The layout of frozen weights that have 4-bit codes, and their decoding.
//
// A panel is a list of blocks, each of which has lines of codes and then a scale for each of its PANEL
// outputs. A line covers CODE_INPUTS inputs: byte i of word j holds input i, with output j in its lower half
// and output j + 16 in its upper half. So a register of words decodes to the registers that matrix.h's lines
// give.
#pragma once

#include "matrix.h"
#include "prefetch.h"

#define CODE_INPUTS 4

INLINE long block_inputs(struct matrix w) {
  return w.format == FORMAT_NF4 ? 64 : 32;
}
INLINE long scale_bytes(struct matrix w) {
  return w.format == FORMAT_NF4 ? sizeof(float) : 1;
}
INLINE long code_bytes(long inputs) {
  return inputs * (LINE_BYTES / CODE_INPUTS);
}
INLINE long block_bytes(struct matrix w) {
  return code_bytes(block_inputs(w)) + PANEL * scale_bytes(w);
}
INLINE long blocks_before(struct matrix w, long input) {
  return w.format == FORMAT_NF4 ? input / 64 : input / 32;
}
INLINE long packed_panel_bytes(struct matrix w) {
  return blocks_before(w, w.cols) * block_bytes(w);
}

// Returns the block that has an input.
INLINE uint8_t* block_of(struct matrix w, long panel, long input) {
  return (uint8_t*)w.addr + panel * packed_panel_bytes(w) + blocks_before(w, input) * block_bytes(w);
}

INLINE uint8_t* codes_of(struct matrix w, long panel, long input) {
  return block_of(w, panel, input) + code_bytes(input & (block_inputs(w) - 1));
}

// Loads the scales of a register of outputs. MXFP4's smallest is a denormal, and so counts as zero.
INLINE vec load_scales(struct matrix w, const uint8_t* block, long output) {
  const uint8_t* scales = block + code_bytes(block_inputs(w));
  if (w.format == FORMAT_NF4) {
    return load(scales + output * sizeof(float));
  }
  return (vec)(load_bytes(scales + output) << 23);
}

// Sets weights[i] to those of input i, for the lower or the upper outputs of a register of words.
INLINE void decode(vec weights[CODE_INPUTS], const uint8_t* codes, int upper, struct levels l, vec scales) {
  look_up(weights, codes, 4 * upper, l);
  UNROLLED for (int i = 0; i < CODE_INPUTS; i++) {
    weights[i] *= scales;
  }
}

// Decodes some inputs of a panel, from a multiple of PANEL on, into PANEL floats each.
NOINLINE void decode_panel(float* dst, const struct matrix* weight, long panel, struct range inputs) {
  struct matrix w = *weight;
  struct levels levels = load_levels(weight->levels);
  for (long first = inputs.first; first < inputs.end; first += PANEL, dst += PANEL * PANEL) {
    const uint8_t* block = block_of(w, panel, first);
    const uint8_t* codes = codes_of(w, panel, first);
    for (int word = 0; word < LINE_WORDS; word += LANES) {
      vec scales[2] = {load_scales(w, block, word), load_scales(w, block, word + LINE_WORDS)};
      _Pragma("GCC unroll 1") for (int k = 0; k < PANEL; k += CODE_INPUTS) {
        UNROLLED for (int upper = 0; upper < 2; upper++) {
          vec weights[CODE_INPUTS];
          decode(weights, codes + code_bytes(k) + word * sizeof(uint32_t), upper, levels, scales[upper]);
          UNROLLED for (int i = 0; i < CODE_INPUTS; i++) {
            store(dst + (k + i) * PANEL + upper * LINE_WORDS + word, weights[i]);
          }
        }
      }
    }
  }
}

// Decodes PANEL inputs of a panel into PANEL floats for each output.
NOINLINE void decode_transposed(float* dst, const struct matrix* w, long panel, long input) {
  _Alignas(LINE_BYTES) float square[PANEL * PANEL];
  decode_panel(square, w, panel, (struct range){input, input + PANEL});
  _Pragma("GCC unroll 1") for (int row = 0; row < PANEL; row += LANES) {
    _Pragma("GCC unroll 1") for (int col = 0; col < PANEL; col += LANES) {
      vec x[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) {
        x[i] = load(square + (row + i) * PANEL + col);
      }
      transpose(x);
      UNROLLED for (int i = 0; i < LANES; i++) {
        store(dst + (col + i) * PANEL + row, x[i]);
      }
    }
  }
}

// Moves each of the lowest four codes of a word to a byte of its own.
INLINE words spread_codes(words x) {
  x &= 0xffff;
  x = (x | x << 8) & 0x00ff00ff;
  return (x | x << 4) & 0x0f0f0f0f;
}

// Sets PANEL inputs of some outputs of a panel, and keeps the codes of the others.
static void pack_square(uint8_t* dst, const uint8_t* src, long row_bytes, struct range outputs) {
  enum { ROW_WORDS = PANEL / 2 / sizeof(uint32_t) };
  uint32_t codes[ROW_WORDS][PANEL] = {0};
  uint32_t replaced[PANEL] = {0};
  for (long output = outputs.first; output < outputs.end; output++, src += row_bytes) {
    replaced[output] = 0x0f0f0f0f;
    for (int i = 0; i < ROW_WORDS; i++) {
      memcpy(&codes[i][output], src + i * sizeof(uint32_t), sizeof(uint32_t));
    }
  }
  for (int word = 0; word < LINE_WORDS; word += LANES) {
    words kept = ~((words)load(replaced + word) | (words)load(replaced + word + LINE_WORDS) << 4);
    for (int line = 0; line < PANEL / CODE_INPUTS; line++) {
      words lower = spread_codes((words)load(codes[line / 2] + word) >> line % 2 * 16);
      words upper = spread_codes((words)load(codes[line / 2] + word + LINE_WORDS) >> line % 2 * 16);
      uint8_t* at = dst + line * LINE_BYTES + word * sizeof(uint32_t);
      store(at, (vec)(((words)load(at) & kept) | lower | upper << 4));
    }
  }
}

static void pack_scales(struct matrix w, uint8_t* block, const uint8_t* src, struct range outputs) {
  uint8_t* dst = block + code_bytes(block_inputs(w));
  for (long output = outputs.first; output < outputs.end; output++) {
    if (w.format == FORMAT_NF4) {
      memcpy(dst + output * sizeof(float), src, sizeof(float));
    } else {
      dst[output] = *src;
    }
    src += blocks_before(w, w.cols) * scale_bytes(w);
  }
}

struct pack_codes_job {
  struct pack_call call;
  const uint8_t *codes, *scales;
};

static void pack_codes_panel(const void* argument, long index) {
  const struct pack_codes_job* job = argument;
  struct matrix w = job->call.weight;
  long panel = job->call.first_row / PANEL + index;
  long first = job->call.first_row - panel * PANEL;
  struct range outputs = overlap((struct range){0, PANEL}, (struct range){first, first + job->call.rows});
  long skipped = (outputs.first - first) * w.cols;  // weights of earlier panels
  for (long k = 0; k < w.cols; k += PANEL) {
    pack_square(codes_of(w, panel, k), job->codes + (skipped + k) / 2, w.cols / 2, outputs);
  }
  for (long k = 0; k < w.cols; k += block_inputs(w)) {
    pack_scales(w, block_of(w, panel, k), job->scales + blocks_before(w, skipped + k) * scale_bytes(w),
                outputs);
  }
}

static void pack_codes(struct pool* pool, const struct pack_call* call, const void* codes,
                       const void* scales) {
  struct pack_codes_job job = {*call, codes, scales};
  long panels = divide_up(call->first_row + call->rows, PANEL) - call->first_row / PANEL;
  const uint8_t* first = block_of(call->weight, call->first_row / PANEL, 0);
  touch_pages(pool, first, first + panels * packed_panel_bytes(call->weight));
  for_each_row(pool, pack_codes_panel, &job, panels, PANEL * call->weight.cols);
}
