// The layout of frozen weights in bf16.
//
// A matrix is a list of panels of PANEL outputs. A panel has one cache line per input, in which word j
// holds output j in its lower half and output j + 16 in its upper half, so that a shift and a mask turn
// a register of words into two of floats. Outputs and inputs are padded to multiples of PANEL; the
// padding is never written, and never reaches a result.
#pragma once

#include "rows.h"

#define LINE_WORDS (PANEL / 2)
#define LINE_VECTORS (LINE_WORDS / LANES)
#define HUGE_PAGE (2 << 20)

INLINE vec lower_weights(vec pairs) {
  return (vec)((words)pairs << 16);
}
INLINE vec upper_weights(vec pairs) {
  return (vec)((words)pairs & 0xffff0000);
}

INLINE long panel_words(struct matrix w) {
  return round_up(w.cols, PANEL) * LINE_WORDS;
}

INLINE uint32_t* line_of(struct matrix w, long panel, long input) {
  return (uint32_t*)w.addr + panel * panel_words(w) + input * LINE_WORDS;
}

// Returns the first weight of a row. The next ones follow PANEL elements apart.
INLINE uint16_t* weights_of(struct matrix w, long row) {
  return (uint16_t*)(line_of(w, row / PANEL, 0) + row % LINE_WORDS) + row % PANEL / LINE_WORDS;
}

// Transposes a square of PANEL x PANEL weights, whose rows are src_bytes apart, into PANEL lines. The
// halves of word j in those rows go to lines j * spacing and j * spacing + upper_offset.
INLINE void transpose_square(uint32_t* dst, const char* src, long src_bytes, int spacing, int upper_offset) {
  for (int row = 0; row < LINE_WORDS; row += LANES) {
    for (int word = 0; word < LINE_WORDS; word += LANES) {
      UNROLLED for (int upper = 0; upper < 2; upper++) {
        vec pairs[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) {
          const char* from = src + (row + i) * src_bytes + word * sizeof(uint32_t);
          words a = (words)load(from);
          words b = (words)load(from + LINE_WORDS * src_bytes);
          pairs[i] = (vec)(upper ? (a >> 16) | (b & 0xffff0000) : (a & 0xffff) | (b << 16));
        }
        transpose(pairs);
        UNROLLED for (int i = 0; i < LANES; i++) {
          store(dst + ((word + i) * spacing + upper * upper_offset) * LINE_WORDS + row, pairs[i]);
        }
      }
    }
  }
}

// Turns PANEL lines of a matrix into PANEL lines of its transpose.
NOINLINE void transpose_lines(uint32_t* dst, const uint32_t* src) {
  transpose_square(dst, (const char*)src, LINE_WORDS * sizeof(uint32_t), 1, LINE_WORDS);
}

struct pack_job {
  struct pack_call call;
  const char* src;
};

static void pack_panel(const void* argument, long index) {
  const struct pack_job* job = argument;
  struct matrix w = job->call.weight;
  long panel = job->call.first_row / PANEL + index;
  long first = most(panel * PANEL, job->call.first_row);
  long end = least((panel + 1) * PANEL, job->call.first_row + job->call.rows);
  long row_bytes = w.cols * sizeof(uint16_t);
  const char* src = job->src + (first - job->call.first_row) * row_bytes;

  long in_squares = end - first == PANEL ? w.cols / PANEL * PANEL : 0;
  for (long k = 0; k < in_squares; k += PANEL) {
    transpose_square(line_of(w, panel, k), src + k * sizeof(uint16_t), row_bytes, 2, 1);
  }
  for (long row = first; row < end; row++) {
    uint16_t* dst = weights_of(w, row);
    for (long k = in_squares; k < w.cols; k++) {
      memcpy(dst + k * PANEL, src + (row - first) * row_bytes + k * sizeof(uint16_t), sizeof(uint16_t));
    }
  }
}

static void touch_page(const void* first, long index, void* scratch) {
  __atomic_fetch_or((char*)first + index * HUGE_PAGE, 0, __ATOMIC_RELAXED);
}

// Gives each huge page that starts in a range to one thread. Threads that wrote to a fresh one at the same
// time would each have the system clear a page, and all but one would be thrown away.
static void touch_pages(struct pool* pool, const void* first, const void* end) {
  long start = round_up((uintptr_t)first, HUGE_PAGE);
  cpu_pool_run(pool, touch_page, (const void*)start, divide_up((long)(uintptr_t)end - start, HUGE_PAGE));
}

static void pack(struct pool* pool, const struct pack_call* call, const void* src) {
  struct pack_job job = {*call, src};
  long panels = divide_up(call->first_row + call->rows, PANEL) - call->first_row / PANEL;
  const uint32_t* first = line_of(call->weight, call->first_row / PANEL, 0);
  touch_pages(pool, first, first + panels * panel_words(call->weight));
  for_each_row(pool, pack_panel, &job, panels, PANEL * call->weight.cols);
}

static void embed_row(const void* argument, long row) {
  const struct embed_call* call = argument;
  const uint16_t* src = weights_of(call->table, call->forest->rows[row].token);
  float* dst = row_of(call->dst, row);
  for (long k = 0; k < call->dst.cols; k++) {
    uint32_t bits = (uint32_t)src[k * PANEL] << 16;
    memcpy(dst + k, &bits, sizeof bits);
  }
}

static void embed(struct pool* pool, const void* argument) {
  const struct embed_call* call = argument;
  for_each_row(pool, embed_row, call, call->dst.rows, call->dst.cols * LINE_FLOATS);
}
