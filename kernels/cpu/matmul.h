// Products with frozen weights: x·Wᵀ and dy·W.
//
// A task owns some blocks of the output, and walks the sum of each in slices of SLICE_DEPTH. A strip of
// MATMUL_ROWS rows of one slice stays in the first-level cache while the slice's weights stream past from
// the second. Meanwhile the next strip's rows and the next slice's weights are fetched, at an even pace.
// Each output is one accumulator, stored and reloaded between slices, so no blocking changes its bits.
//
// Packed weights are decoded a slice at a time, for all strips. For very few rows, packed_tile.h does
// without.
#pragma once

#include "packed_tile.h"
#include "tile.h"

#define BLOCK_ROWS 504
#define BLOCK_PANELS 12
#define DECODED_PANELS 8  // in a block of packed weights, whose slices take twice the room
#define FEW_ROWS 48       // up to which fetching the weights takes much of the time
#define CHAINED_BLOCKS 4  // in a task of few rows, since only a task's first slice arrives unannounced

struct block {
  struct range rows, cols;
};

struct matmul {
  struct view dst, x;
  struct matrix weight;
  bool backward;  // dst = x·W instead of x·Wᵀ
  // finish is called on each strip of the output when its sums are complete, and still in the cache.
  // finish_reads, which is optional, says what it will read for a block.
  void (*finish)(const void* context, struct block strip);
  struct prefetch (*finish_reads)(const void* context, struct block b);
  const void* context;
  long row_blocks, column_blocks, tasks, slice_depth;
};

struct matmul_scratch {
  float inputs[MATMUL_ROWS * INPUT_STRIDE];
  float edge[MATMUL_ROWS * PANEL];
  union {
    uint32_t transposed[BLOCK_PANELS * SLICE_DEPTH * LINE_WORDS];
    float decoded[DECODED_PANELS * SLICE_DEPTH * PANEL];
  };
};
_Static_assert(sizeof(struct matmul_scratch) <= SCRATCH_BYTES, "scratch is too small");

INLINE bool is_packed(const struct matmul* m) {
  return m->weight.format != FORMAT_PLAIN;
}

// Some terms of the sums of a block.
struct slice {
  struct block block;
  long first, depth;  // which is 0 after a task's last slice
};

static struct slice slice_at(const struct matmul* m, struct block b, long first) {
  return (struct slice){b, first, least(m->slice_depth, m->x.cols - first)};
}

// Returns where a slice's weights lie in the matrix: a run in each of some panels.
static struct prefetch weights_of_slice(const struct matmul* m, struct slice s) {
  if (s.depth == 0) {
    return (struct prefetch){0};
  }
  struct range terms = {s.first, s.first + s.depth};
  struct range outputs = m->backward ? terms : s.block.cols;
  struct range inputs = m->backward ? s.block.cols : terms;
  if (is_packed(m)) {
    const uint8_t* first = codes_of(m->weight, outputs.first / PANEL, inputs.first);
    const uint8_t* end = block_of(m->weight, outputs.first / PANEL, inputs.end - 1) + block_bytes(m->weight);
    return prefetch_runs(first, divide_up(length(outputs), PANEL), end - first,
                         packed_panel_bytes(m->weight));
  }
  return prefetch_runs(line_of(m->weight, outputs.first / PANEL, inputs.first),
                       divide_up(length(outputs), PANEL), length(inputs) * LINE_BYTES,
                       panel_words(m->weight) * sizeof(uint32_t));
}

// The lines that a slice's tiles read.
struct panels {
  const uint32_t* first;
  long stride;
};

static struct panels decode_slice(const struct matmul* m, struct slice s, float* decoded) {
  long stride = round_up(s.depth, PANEL) * PANEL;
  float* dst = decoded;
  for (long col = s.block.cols.first; col < s.block.cols.end; col += PANEL, dst += stride) {
    if (!m->backward) {
      decode_panel(dst, &m->weight, col / PANEL, (struct range){s.first, s.first + s.depth});
    }
    for (long k = 0; m->backward && k < s.depth; k += PANEL) {
      decode_transposed(dst + k * PANEL, &m->weight, (s.first + k) / PANEL, col);
    }
  }
  return (struct panels){(const uint32_t*)decoded, stride};
}

// Transposing on the way costs a few percent, where a second copy of the weights would double the memory.
static struct panels panels_of_slice(const struct matmul* m, struct slice s, uint32_t* transposed) {
  struct range cols = s.block.cols;
  if (!m->backward) {
    return (struct panels){line_of(m->weight, cols.first / PANEL, s.first), panel_words(m->weight)};
  }
  long stride = round_up(s.depth, PANEL) * LINE_WORDS;
  for (long k = 0; k < s.depth; k += PANEL) {
    uint32_t* dst = transposed + k * LINE_WORDS;
    for (long col = cols.first; col < cols.end; col += PANEL) {
      transpose_lines(dst, line_of(m->weight, (s.first + k) / PANEL, col));
      dst += stride;
    }
  }
  return (struct panels){transposed, stride};
}

// What a task's tiles fetch for later ones.
struct lookahead {
  struct prefetch weights;  // of the next slice
  int weight_streams;       // a tile's other streams fetch a run of rows each
  long weight_step;
  struct prefetch rows[2];
};

// Spreads the next slice's weights over all the tiles of this one.
static void look_at_weights(struct lookahead* ahead, const struct matmul* m, struct slice s,
                            struct slice next, long strips) {
  ahead->weights = weights_of_slice(m, next);
  ahead->weight_streams = divide_up(TILE_STREAMS, strips);
  long streams = ahead->weight_streams * strips * divide_up(length(s.block.cols), PANEL);
  long streams_per_run = most(streams / most(ahead->weights.later_runs + 1, 1), 1);
  ahead->weight_step =
      divide_up(ahead->weights.run_bytes, streams_per_run * divide_up(s.depth, TILE_STREAMS));
}

static void look_at_strip(struct lookahead* ahead, const struct matmul* m, struct slice s,
                          struct range rows) {
  ahead->rows[0] = prefetch_view(window(m->x, rows, s.first, s.depth));
  ahead->rows[1] = prefetch_view(window(m->dst, rows, s.block.cols.first, length(s.block.cols)));
}

static void assign_streams(struct tile* t, struct lookahead* ahead) {
  uint32_t turns = divide_up(t->depth, TILE_STREAMS);
  for (int i = 0; i < TILE_STREAMS; i++) {
    struct prefetch* source = &ahead->weights;
    long step = ahead->weight_step;
    if (i >= ahead->weight_streams) {
      source = &ahead->rows[is_empty(&ahead->rows[0])];
      step = ((uint32_t)source->run_bytes + turns - 1) / turns;
    }
    t->streams[i] = is_empty(source) ? (struct stream){(uintptr_t)t->inputs, 0}
                                     : (struct stream){take_bytes(source, step * turns), step};
  }
}

// With one strip, each weight is used once and memory sets the pace. Fetching a whole slice ahead would
// leave it idle during a task's last slice.
static void stream_panel(struct tile* t, const uint32_t* lines) {
  for (int i = 0; i < TILE_STREAMS; i++) {
    t->streams[i] =
        (struct stream){(uintptr_t)(lines + i * (t->depth / TILE_STREAMS) * LINE_WORDS), LINE_BYTES};
  }
}

static void multiply_strip(const struct matmul* m, struct slice s, struct panels panels,
                           struct lookahead* ahead, struct matmul_scratch* scratch) {
  struct block b = s.block;
  long rows = length(b.rows);
  for (long r = 0; r < rows; r++) {
    copy_floats(scratch->inputs + r * INPUT_STRIDE, view_row(m->x, b.rows.first + r) + s.first, s.depth);
  }
  struct tile t = {.inputs = scratch->inputs,
                   .lines = panels.first,
                   .decoded = is_packed(m),
                   .depth = s.depth,
                   .resume = s.first > 0};
  for (long col = b.cols.first; col < b.cols.end; col += PANEL) {
    if (rows == m->dst.rows && !m->backward && !t.decoded && col + PANEL < b.cols.end) {
      stream_panel(&t, t.lines + panels.stride);
    } else {
      assign_streams(&t, ahead);
    }
    multiply_tile(&t, window(m->dst, b.rows, col, least(PANEL, b.cols.end - col)), scratch->edge);
    t.lines += panels.stride;
  }
}

static struct range strip_rows(struct block b, long strips, long index) {
  struct range part = share(length(b.rows), strips, index);
  return (struct range){b.rows.first + part.first, b.rows.first + part.end};
}

static void multiply_slice(const struct matmul* m, struct slice s, struct slice next, struct lookahead* ahead,
                           struct matmul_scratch* scratch) {
  long strips = divide_up(length(s.block.rows), MATMUL_ROWS);
  struct panels panels =
      is_packed(m) ? decode_slice(m, s, scratch->decoded) : panels_of_slice(m, s, scratch->transposed);
  look_at_weights(ahead, m, s, next, strips);
  for (long i = 0; i < strips; i++) {
    if (m->dst.rows > FEW_ROWS && m->dst.slots == NULL && i + 1 < strips) {
      look_at_strip(ahead, m, s, strip_rows(s.block, strips, i + 1));
    }
    struct slice strip = s;
    strip.block.rows = strip_rows(s.block, strips, i);
    multiply_strip(m, strip, panels, ahead, scratch);
    if (s.first + s.depth == m->x.cols) {
      m->finish(m->context, strip.block);
    }
  }
}

_Static_assert(PACKED_ROWS <= MATMUL_ROWS, "finish takes no more than a strip");

static void multiply_in_registers(const struct matmul* m, struct block b) {
  long strips = divide_up(length(b.rows), PACKED_ROWS);
  for (long col = b.cols.first; col < b.cols.end; col += PANEL) {
    for (long i = 0; i < strips; i++) {
      struct range rows = strip_rows(b, strips, i);
      multiply_packed(window(m->dst, rows, col, least(PANEL, b.cols.end - col)),
                      window(m->x, rows, 0, m->x.cols), &m->weight, col / PANEL);
    }
  }
  for (long i = 0; i < strips; i++) {
    m->finish(m->context, (struct block){strip_rows(b, strips, i), b.cols});
  }
}

// Cuts the output into blocks that fit the caches, and into tasks that come out even among the threads.
static void divide_matmul(struct matmul* m, long threads) {
  long panels = divide_up(m->dst.cols, PANEL);
  m->slice_depth = round_up(divide_up(m->x.cols, divide_up(m->x.cols, SLICE_DEPTH)), PANEL);
  m->row_blocks = divide_up(m->dst.rows, BLOCK_ROWS);
  for (m->column_blocks = divide_up(panels, is_packed(m) ? DECODED_PANELS : BLOCK_PANELS);;
       m->column_blocks++) {
    m->tasks = m->row_blocks * m->column_blocks;
    if (m->tasks % threads == 0 || m->tasks >= 8 * threads || m->column_blocks == panels) {
      break;
    }
  }
  if (m->dst.rows <= FEW_ROWS) {
    m->tasks = least(m->tasks, round_up(divide_up(m->tasks, CHAINED_BLOCKS), threads));
  }
}

static struct block matmul_block(const struct matmul* m, long index) {
  struct range panels = share(divide_up(m->dst.cols, PANEL), m->column_blocks, index % m->column_blocks);
  return (struct block){
      .rows = share(m->dst.rows, m->row_blocks, index / m->column_blocks),
      .cols = {panels.first * PANEL, least(panels.end * PANEL, m->dst.cols)},
  };
}

static void matmul_task(const void* argument, long index, void* scratch) {
  const struct matmul* m = argument;
  struct range blocks = share(m->row_blocks * m->column_blocks, m->tasks, index);
  struct lookahead ahead = {0};
  for (long i = blocks.first; i < blocks.end; i++) {
    struct block b = matmul_block(m, i);
    if (is_packed(m) && !m->backward && m->dst.rows <= PACKED_STRIPS * PACKED_ROWS) {
      multiply_in_registers(m, b);
      continue;
    }
    if (m->dst.rows <= FEW_ROWS && m->finish_reads != NULL) {
      ahead.rows[0] = m->finish_reads(m->context, b);
    }
    for (struct slice s = slice_at(m, b, 0); s.depth > 0;) {
      struct slice next = slice_at(m, b, s.first + s.depth);
      bool chained = next.depth == 0 && i + 1 < blocks.end;
      multiply_slice(m, s, chained ? slice_at(m, matmul_block(m, i + 1), 0) : next, &ahead, scratch);
      s = next;
    }
  }
}
