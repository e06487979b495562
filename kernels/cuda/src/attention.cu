// Flash attention over pages, for prefill, training and decode.
//
// All three give a row the same bits because they are the same code: add_page for each page of absolute
// positions, and Fold for each span. A page or span in which a row sees nothing leaves it unchanged.
// The rows of the tensor-core tile are the query heads of one K/V head, token by token, so that a page
// is read once for the whole group. In decode, the rows of a cohort go through their common pages as
// one such tile, and each then resumes from the very state that it would have reached alone.
//
// A window only masks more keys. So the pages and spans before it can be skipped: for a row that does not
// see them, the state after them is the empty one with which it would otherwise start.
#include "attention.cuh"
#include "pages.cuh"

namespace {

constexpr int kSpanPages = kSpanSize / kPageSize;

// The softmax of the lane's two rows so far, for kCols columns of values. Scores are in powers of two.
template <int kCols>
struct Softmax {
  float max[2] = {-INFINITY, -INFINITY};
  float sum[2] = {};
  Sums out[kCols / kMmaCols] = {};
};

// What to subtract from scores. A row that has seen no key must not get NaN.
INLINE float shift_for(float max) {
  return max == -INFINITY ? 0.0f : max;
}

// Takes in one page for the queries from first_query on. A row sees a window of keys that ends with
// last_key. span.sum is the lane's share.
template <int kCols, int kDim, int kSlots>
INLINE void add_page(Softmax<kCols>& span, const SharedTile<kSlots, kDim>& queries, int first_query,
                     const TilePair<kPageSize, kDim>& page, const int (&last_key)[2], int window,
                     int first_col, float scale) {
  Sums scores[kPageSize / kMmaCols] = {};
  add_dots(scores, queries, first_query, page.first);
  if (min(last_key[0], last_key[1]) < kPageSize - 1 || max(last_key[0], last_key[1]) >= window) {
    each_value(scores, [&](int i, int value, int half, int key) {
      scores[i][value] = in_window(last_key[half] - lane_col() - key, window) ? scores[i][value] : -INFINITY;
    });
  }

  float largest[2] = {-INFINITY, -INFINITY};
  each_value(scores, [&](int i, int value, int half, int) {
    largest[half] = fmaxf(largest[half], scores[i][value]);
  });
  float shift[2];
  float decay[2];
#pragma unroll
  for (int half = 0; half < 2; half++) {
    float max = fmaxf(span.max[half], reduce_lanes(largest[half], kLanesPerRow, Max()) * scale);
    shift[half] = shift_for(max);
    decay[half] = power_of_two(span.max[half] - shift[half]);
    span.max[half] = max;
    span.sum[half] *= decay[half];
  }

  each_value(scores, [&](int i, int value, int half, int) {
    scores[i][value] = power_of_two(fmaf(scores[i][value], scale, -shift[half]));
    span.sum[half] += scores[i][value];
  });
  each_value(span.out, [&](int i, int value, int half, int) { span.out[i][value] *= decay[half]; });
  add_weighted_rows(span.out, scores, page.second, first_col);
}

// Joins the spans so far with the next one.
struct Fold {
  float max, total_weight, span_weight;

  INLINE Fold(float total_max, float span_max)
      : max(fmaxf(total_max, span_max)),
        total_weight(power_of_two(total_max - shift_for(max))),
        span_weight(power_of_two(span_max - shift_for(max))) {}

  INLINE float operator()(float total, float span) const {
    return fmaf(span, span_weight, total * total_weight);
  }
};

template <int kCols>
INLINE void add_span(Softmax<kCols>& total, const Softmax<kCols>& span) {
  Fold folds[2] = {{total.max[0], span.max[0]}, {total.max[1], span.max[1]}};
#pragma unroll
  for (int half = 0; half < 2; half++) {
    total.max[half] = folds[half].max;
    total.sum[half] = folds[half](total.sum[half], reduce_lanes(span.sum[half], kLanesPerRow, Sum()));
  }
  each_value(total.out, [&](int i, int value, int half, int) {
    total.out[i][value] = folds[half](total.out[i][value], span.out[i][value]);
  });
}

// The end of one head's softmax, after its last span. A sink is one more span, of one key without a value.
struct Ending {
  float max, sum;
  float factor;  // turns the weighted sum of values into the output

  INLINE Ending(const AttentionParams& p, int head, float total_max, float total_sum)
      : max(total_max), sum(total_sum) {
    float kept = 1.0f;
    if (p.sinks != nullptr) {
      Fold fold(max, p.sinks[head] * kLog2E);
      max = fold.max;
      sum = fold(sum, 1.0f);
      kept = fold.total_weight;
    }
    factor = kept * (1.0f / sum);
  }

  INLINE void store_lse(const AttentionParams& p, int row, int head) const {
    if (p.lse != nullptr) {
      p.lse[int64_t{row} * p.heads.query + head] = fmaf(max, kLn2, logf(sum));
    }
  }
};

INLINE float* partial(const AttentionParams& p, int tile, int head) {
  return p.partials + (int64_t{tile} * p.heads.query + head) * (p.heads.dim + kSpanStatistics);
}

// Where a partial result has the lane's share of the sum, counted from the end of its outputs.
INLINE int lane_share() {
  return 2 + lane_index() % kLanesPerRow;
}

// One query head of one row. A slot past the tile's end repeats the last one, and is not stored.
struct Slot {
  int row, position, head;
  bool present;

  INLINE Slot(const Heads& heads, const QueryTile& tile, int kv_head, int slot)
      : present(slot < tile.end_slot) {
    int group = heads.query / heads.kv;
    slot = min(slot, tile.end_slot - 1);
    row = tile.row + slot / group;
    position = tile.position + slot / group;
    head = kv_head * group + slot % group;
  }
};

// Drops the tile's pages that lie before the window of its first slot, which is at position.
INLINE void skip_to_window(QueryTile& tile, int position, int window) {
  tile.first_page = max(tile.first_page, window_start(position, window) / kPageSize);
}

// A warp's work in a block of kSlots slots from first_slot on: 16 of them from first_query on, and kCols of
// their output columns from first_col on. Shared memory holds the stages of pages, and then the queries.
template <int kSlots, int kDim, int kCols>
struct Attender {
  using Page = TilePair<kPageSize, kDim>;

  const AttentionParams& p;
  const QueryTile tile;
  const int kv_head, first_slot, first_query, first_col;

  INLINE Slot slot(int index) const { return Slot(p.heads, tile, kv_head, first_slot + first_query + index); }

  INLINE SharedTile<kSlots, kDim> load_queries() const {
    SharedTile<kSlots, kDim> queries{shared_memory() + kAttentionStages * Page::kBytes};
    queries.gather([&](int index) {
      Slot s(p.heads, tile, kv_head, first_slot + index);
      return at(p.qkv, s.row, s.head * kDim);
    });
    return queries;
  }

  INLINE int page_id(int page) const { return p.page_table[tile.page_table + min(page, tile.end_page - 1)]; }

  // Slots from end_key on become zeros: they may hold anything, and 0 times NaN is NaN.
  INLINE void load_page(int page, int id, int end_key) const {
    Page stage(shared_memory(), page);
    int keys = end_key - page * kPageSize;
    stage.first.load({page_slot(p.pages, id, kv_head, 0, kDim), keys, kDim, kDim});
    stage.second.load({page_slot(p.pages, id, p.heads.kv + kv_head, 0, kDim), keys, kDim, kDim});
    commit_copies();
  }

  // Adds the tile's pages to span, and calls after_page(page) for each. The whole block calls this.
  template <class Hook>
  INLINE void walk(Softmax<kCols>& span, Hook after_page) const {
    int end_key = Slot(p.heads, tile, kv_head, tile.end_slot).position + 1;
    int first_id = page_id(tile.first_page);
    int next_id = page_id(tile.first_page + 1);
    SharedTile<kSlots, kDim> queries = load_queries();
    load_page(tile.first_page, first_id, end_key);
    int positions[2] = {slot(lane_row(0)).position, slot(lane_row(1)).position};
    int last_position = slot(0).present ? slot(kMmaRows - 1).position : -1;
    int first_page = window_start(slot(0).position, p.window) / kPageSize;

#pragma unroll 1
    for (int page = tile.first_page; page < tile.end_page; page++) {
      await_copies<0>();
      if (page + 1 < tile.end_page) {
        load_page(page + 1, next_id, end_key);
        next_id = page_id(page + 2);
      }
      int start = page * kPageSize;
      if (page >= first_page && start <= last_position) {
        int last_key[2] = {positions[0] - start, positions[1] - start};
        add_page(span, queries, first_query, Page(shared_memory(), page), last_key, p.window, first_col,
                 p.scale * kLog2E);
      }
      after_page(page);
    }
  }

  // span has the pages of the first span that come before the tile's.
  INLINE Softmax<kCols> attend(Softmax<kCols> span) const {
    Softmax<kCols> total;
    walk(span, [&](int page) {
      if ((page + 1) % kSpanPages == 0 || page + 1 == tile.end_page) {
        add_span(total, span);
        span = {};
      }
    });
    return total;
  }

  INLINE void store(const Softmax<kCols>& total) const {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      Slot s = slot(lane_row(half));
      bf16* dst = at(p.dst, s.row, s.head * kDim + first_col);
      Ending ending(p, s.head, total.max[half], total.sum[half]);
      store_row(dst, total.out, half, ending.factor, s.present);
      if (s.present && first_col + lane_col() == 0) {
        ending.store_lse(p, s.row, s.head);
      }
    }
  }

  // Writes what attention_fold reads of one of the lane's two rows. sum is the whole row's.
  INLINE void store_partial(float* dst, const Softmax<kCols>& span, int half, float sum) const {
    float2* pairs = reinterpret_cast<float2*>(dst + first_col + lane_col());
#pragma unroll
    for (int i = 0; i < kCols / kMmaCols; i++) {
      pairs[i * kMmaCols / 2] = {span.out[i][2 * half], span.out[i][2 * half + 1]};
    }
    if (first_col + lane_col() == 0) {
      pairs[kDim / 2] = {span.max[half], sum};
    }
  }

  INLINE void store_span(const Softmax<kCols>& total, int tile_index) const {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      Slot s = slot(lane_row(half));
      if (s.present) {
        store_partial(partial(p, tile_index, s.head), total, half, total.sum[half]);
      }
    }
  }

  // Leaves a cohort's state with each row's decode tile: to resume, or to fold if the span is complete.
  INLINE void suspend(const Softmax<kCols>& span) const {
#pragma unroll
    for (int half = 0; half < 2; half++) {
      float sum = reduce_lanes(span.sum[half], kLanesPerRow, Sum());
      Slot s = slot(lane_row(half));
      if (s.present) {
        float* dst = partial(p, p.first_tiles[s.row] + tile.first_page / kSpanPages, s.head);
        store_partial(dst, span, half, sum);
        dst[kDim + lane_share()] = span.sum[half];
      }
    }
  }

  // The barriers in walk keep these reads ahead of store_span's writes.
  INLINE Softmax<kCols> resume(int tile_index) const {
    Softmax<kCols> span;
#pragma unroll
    for (int half = 0; half < 2; half++) {
      Slot s = slot(lane_row(half));
      if (tile.shared_pages == 0 || !s.present) {
        continue;
      }
      const float* src = partial(p, tile_index, s.head);
#pragma unroll
      for (int i = 0; i < kCols / kMmaCols; i++) {
        float2 pair = *reinterpret_cast<const float2*>(src + first_col + i * kMmaCols + lane_col());
        span.out[i][2 * half] = pair.x;
        span.out[i][2 * half + 1] = pair.y;
      }
      span.max[half] = src[kDim];
      span.sum[half] = src[kDim + lane_share()];
    }
    return span;
  }
};

// The warps divide the slots. The grid is tiles · K/V heads.
template <int kDim>
INLINE void prefill(const AttentionParams& p) {
  static_assert(kPrefillSlots == kThreads / kWarp * kMmaRows);
  QueryTile tile = p.tiles[blockIdx.x / p.heads.kv];
  int kv_head = blockIdx.x % p.heads.kv;
  skip_to_window(tile, Slot(p.heads, tile, kv_head, tile.first_slot).position, p.window);
  Attender<kPrefillSlots, kDim, kDim> warp{p, tile, kv_head, tile.first_slot, warp_index() * kMmaRows, 0};
  warp.store(warp.attend({}));
}

// A cohort's common pages, with the warps dividing the slots. Most tiles are padding, so the blocks take
// turns at tiles · K/V heads and stop at the first that is.
template <int kDim>
INLINE void attend_shared(const AttentionParams& p) {
#pragma unroll 1
  for (int index = blockIdx.x; index < p.shared_tiles * p.heads.kv; index += gridDim.x) {
    QueryTile tile = p.tiles[index / p.heads.kv];
    if (tile.end_page == 0) {
      return;
    }
    Attender<kPrefillSlots, kDim, kDim> warp{p, tile, index % p.heads.kv, 0, warp_index() * kMmaRows, 0};
    Softmax<kDim> span;
    warp.walk(span, [](int) {});
    warp.suspend(span);
    __syncthreads();  // the next tile uses the same shared memory
  }
}

// One token has too few slots to divide, so the warps divide the output's columns. The grid is
// (tiles · K/V heads) × groups of kDecodeSlots query heads.
template <int kDim>
INLINE void decode(const AttentionParams& p) {
  static_assert(kDecodeSlots == kMmaRows);
  constexpr int kCols = kDim / (kThreads / kWarp);
  int tile_index = blockIdx.x / p.heads.kv;
  int kv_head = blockIdx.x % p.heads.kv;
  int first_slot = blockIdx.y * kDecodeSlots;
  QueryTile tile = p.tiles[tile_index];
  if (p.shared_tiles == 0) {
    tile.shared_pages = 0;
  }
  tile.first_page += tile.shared_pages;
  skip_to_window(tile, tile.position, p.window);
  if (tile.first_page >= tile.end_page) {
    return;
  }
  Attender<kDecodeSlots, kDim, kCols> warp{p, tile, kv_head, first_slot, 0, warp_index() * kCols};
  Softmax<kCols> result = warp.attend(warp.resume(tile_index));
  if (p.folded) {
    warp.store_span(result, tile_index);
  } else {
    warp.store(result);
  }
}

}  // namespace

KERNEL(kThreads, 3) attention_prefill_64(AttentionParams p) {
  prefill<64>(p);
}
KERNEL(kThreads, 2) attention_prefill_128(AttentionParams p) {
  prefill<128>(p);
}
KERNEL(kThreads, 3) attention_shared_64(AttentionParams p) {
  attend_shared<64>(p);
}
KERNEL(kThreads, 2) attention_shared_128(AttentionParams p) {
  attend_shared<128>(p);
}
KERNEL(kThreads, 3) attention_decode_64(AttentionParams p) {
  decode<64>(p);
}
KERNEL(kThreads, 3) attention_decode_128(AttentionParams p) {
  decode<128>(p);
}

// Folds the spans that decode ran in parallel. A row's spans are neighbouring tiles, and the blocks of
// its first one do the work, with a thread for each pair of outputs. Spans before the window have no result.
KERNEL(kThreads) attention_fold(AttentionParams p) {
  QueryTile tile = p.tiles[blockIdx.x];
  int col = 2 * (blockIdx.y * kThreads + threadIdx.x);
  if (tile.first_page != 0 || tile.end_page == 0 || col >= p.dst.cols) {
    return;
  }
  int head = col / p.heads.dim;
  int head_col = col % p.heads.dim;
  float max = -INFINITY;
  float sum = 0.0f;
  float2 out = {};
  for (int span = window_start(tile.position, p.window) / kSpanSize; span <= tile.position / kSpanSize;
       span++) {
    const float2* pairs = reinterpret_cast<const float2*>(partial(p, blockIdx.x + span, head));
    float2 statistics = pairs[p.heads.dim / 2];
    float2 values = pairs[head_col / 2];
    Fold fold(max, statistics.x);
    max = fold.max;
    sum = fold(sum, statistics.y);
    out = {fold(out.x, values.x), fold(out.y, values.y)};
  }
  Ending ending(p, head, max, sum);
  store_pair(at(p.dst, tile.row, col), scaled(out.x, ending.factor), scaled(out.y, ending.factor));
  if (head_col == 0) {
    ending.store_lse(p, tile.row, head);
  }
}
