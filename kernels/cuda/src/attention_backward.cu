// Attention's backward over the forest's packed rows, in two passes that each recompute the
// probabilities. Every gradient has one writer, so there are no atomics and the bits repeat.
//
// Rows are in depth-first order. Along a path from the root, a query therefore sees a key exactly if the
// key's row is not after its own, and the queries that see a segment are one range of rows. A window
// ends both walks early. Sinks are frozen and have no value, so all that they change is in lse and dst.
#include "attention.cuh"

namespace {

constexpr int kKeyStep = 32;  // keys whose scores the first pass holds in registers at a time
static_assert(kRowTileSize % kKeyStep == 0);
static_assert(kRowTileSize == kThreads / kWarp * kMmaRows);

// One head's columns of the rows from first_row to end_row.
template <int kDim>
INLINE BF16Tensor head_of(const BF16Tensor& t, int first_row, int end_row, int head) {
  return {at(t, first_row, head * kDim), end_row - first_row, kDim, t.stride};
}

template <int kDim>
INLINE void load_keys_and_values(const TilePair<kRowTileSize, kDim>& dst, const AttentionBackwardParams& p,
                                 const RowTile& tile, int kv_head) {
  int key_head = p.heads.query + kv_head;
  dst.first.load(head_of<kDim>(p.qkv, tile.first_row, tile.end_row, key_head));
  dst.second.load(head_of<kDim>(p.qkv, tile.first_row, tile.end_row, key_head + p.heads.kv));
  commit_copies();
}

INLINE float probability(const AttentionBackwardParams& p, float score, float lse) {
  return power_of_two(fmaf(score, p.scale * kLog2E, -lse * kLog2E));
}

// A warp's 16 rows of one head, as left operands.
template <int kDim>
struct HeadRows {
  FragmentA slices[kDim / kMmaDepth];

  // upper and lower are the starts of the lane's two rows in global memory. The whole warp calls this.
  INLINE HeadRows(const bf16* upper, const bf16* lower) {
#pragma unroll
    for (int i = 0; i < kDim / kMmaDepth; i++) {
      int col = i * kMmaDepth + run_col();
      uint2 above = trade_pairs(*reinterpret_cast<const uint2*>(upper + col));
      uint2 below = trade_pairs(*reinterpret_cast<const uint2*>(lower + col));
      slices[i] = {{above.x, below.x, above.y, below.y}};
    }
  }

  // Adds the dot product of each of these rows with each row of the tile.
  template <int kCount, class Tile>
  INLINE void add_dots(Sums (&sums)[kCount], const Tile& tile) const {
#pragma unroll
    for (int i = 0; i < kDim / kMmaDepth; i++) {
      add_product<kAlongRows>(sums, slices[i], tile, 0, i * kMmaDepth);
    }
  }
};

// The dot product of the lane's upper or lower row of a with the same row of b.
template <int kDim>
INLINE float row_dot(const HeadRows<kDim>& a, const HeadRows<kDim>& b, int half) {
  float sum = 0.0f;
#pragma unroll
  for (int i = 0; i < kDim / kMmaDepth; i++) {
#pragma unroll
    for (int pair = half; pair < 4; pair += 2) {
      sum = fmaf(low_half(a.slices[i].pairs[pair]), low_half(b.slices[i].pairs[pair]), sum);
      sum = fmaf(high_half(a.slices[i].pairs[pair]), high_half(b.slices[i].pairs[pair]), sum);
    }
  }
  return reduce_lanes(sum, kLanesPerRow, Sum());
}

// A warp's 16 queries of one head. Rows past the tile's end repeat the last one, and are not stored.
template <int kDim>
struct Queries {
  int rows[2];
  int row_to_position;  // what to add
  HeadRows<kDim> queries, ddst;
  float lse[2], delta[2];

  INLINE Queries(const AttentionBackwardParams& p, const RowTile& tile, int first_row, int head)
      : rows{min(first_row + lane_row(0), tile.end_row - 1), min(first_row + lane_row(1), tile.end_row - 1)},
        row_to_position(tile.position - tile.first_row),
        queries(read(p.qkv, head)),
        ddst(read(p.ddst, head)) {
    HeadRows<kDim> dst = read(p.dst, head);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      lse[half] = p.lse[int64_t{rows[half]} * p.heads.query + head];
      delta[half] = row_dot(ddst, dst, half);
    }
  }

  INLINE HeadRows<kDim> read(const BF16Tensor& t, int head) const {
    return {at(t, rows[0], head * kDim), at(t, rows[1], head * kDim)};
  }

  // Adds the gradient that comes through one tile of keys, without attention's scale.
  INLINE void add_gradient(Sums (&dquery)[kDim / kMmaCols], const AttentionBackwardParams& p,
                           const RowTile& tile, const TilePair<kRowTileSize, kDim>& stage) const {
    SharedTile<kKeyStep, kDim> keys{stage.first.base};
    SharedTile<kKeyStep, kDim> values{stage.second.base};
#pragma unroll 1
    for (int first_key = tile.first_row; first_key < tile.end_row; first_key += kKeyStep) {
      Sums scores[kKeyStep / kMmaCols] = {};
      Sums dscores[kKeyStep / kMmaCols] = {};
      queries.add_dots(scores, keys);
      ddst.add_dots(dscores, values);
      int key_position = tile.position + first_key - tile.first_row + lane_col();
      each_value(scores, [&](int i, int value, int half, int key) {
        bool seen = key < tile.end_row - first_key - lane_col() &&
                    in_window(rows[half] + row_to_position - key_position - key, p.window);
        float gradient = probability(p, scores[i][value], lse[half]) * (dscores[i][value] - delta[half]);
        dscores[i][value] = seen ? gradient : 0.0f;
      });
      add_weighted_rows(dquery, dscores, keys, 0);
      keys.base += keys.kBytes;
      values.base += values.kBytes;
    }
  }
};

// Once a tile reaches back to the earliest position that is wanted, this is a tile without rows.
INLINE RowTile previous_tile(const AttentionBackwardParams& p, const RowTile& tile, int earliest) {
  if (tile.position <= earliest) {
    return {};
  }
  return p.tiles[tile.previous];
}

// The first pass: a block has one tile of one query head, and walks the keys from there back to the
// root, or as far as the window goes. It also leaves delta for the second pass. Later tiles have more to
// walk, so they start first.
template <int kDim>
INLINE void query_gradients(const AttentionBackwardParams& p) {
  const RowTile tile = p.tiles[p.tile_count - 1 - blockIdx.x / p.heads.query];
  int head = blockIdx.x % p.heads.query;
  int kv_head = head / (p.heads.query / p.heads.kv);
  int first_row = tile.first_row + warp_index() * kMmaRows;
  load_keys_and_values<kDim>({shared_memory(), 0}, p, tile, kv_head);
  RowTile keys = tile;
  int earliest = window_start(tile.position, p.window);
  RowTile next = previous_tile(p, tile, earliest);
  Queries<kDim> queries(p, tile, first_row, head);

  Sums dquery[kDim / kMmaCols] = {};
#pragma unroll 1
  for (unsigned step = 0; keys.end_row > 0; step++) {
    await_copies<0>();
    if (next.end_row > 0) {
      load_keys_and_values<kDim>({shared_memory(), step + 1}, p, next, kv_head);
    }
    RowTile after_next = previous_tile(p, next, earliest);
    if (first_row < tile.end_row) {
      queries.add_gradient(dquery, p, keys, {shared_memory(), step});
    }
    keys = next;
    next = after_next;
  }

#pragma unroll
  for (int half = 0; half < 2; half++) {
    int row = first_row + lane_row(half);
    store_row(at(p.dqkv, row, head * kDim), dquery, half, p.scale, row < tile.end_row);
    if (row < tile.end_row && lane_col() == 0) {
      p.delta[int64_t{row} * p.heads.query + head] = queries.delta[half];
    }
  }
}

// kQueryStep queries of one head in shared memory, which holds the block's keys and values, the stages
// of queries and ddst, and then the stages of lse and delta.
template <int kDim>
struct QueryStage {
  using Pair = TilePair<kQueryStep, kDim>;
  static constexpr int kStart = TilePair<kRowTileSize, kDim>::kBytes;
  static constexpr int kVectorBytes = kQueryStep * sizeof(float);

  Pair tiles;
  uint32_t lse, delta;

  INLINE explicit QueryStage(unsigned step)
      : tiles(shared_memory() + kStart, step),
        lse(shared_memory() + kStart + kAttentionStages * Pair::kBytes +
            step % kAttentionStages * 2 * kVectorBytes),
        delta(lse + kVectorBytes) {}

  // Rows from end_row on become zeros, which add nothing to either gradient.
  INLINE void load(const AttentionBackwardParams& p, int first_row, int end_row, int head) const {
    tiles.first.load(head_of<kDim>(p.qkv, first_row, end_row, head));
    tiles.second.load(head_of<kDim>(p.ddst, first_row, end_row, head));
    if (threadIdx.x < kQueryStep) {
      int row = first_row + threadIdx.x;
      int64_t index = int64_t{row} * p.heads.query + head;
      copy_async(lse + threadIdx.x * sizeof(float), p.lse + index, row < end_row);
      copy_async(delta + threadIdx.x * sizeof(float), p.delta + index, row < end_row);
    }
    commit_copies();
  }
};

// The gradients of a warp's 16 keys and values. The keys' lacks attention's scale.
template <int kDim>
struct KeyGradients {
  Sums dkey[kDim / kMmaCols] = {};
  Sums dvalue[kDim / kMmaCols] = {};

  // Here the keys are the rows of the scores. The warp's first key is `lead` positions after the first query.
  INLINE void add(const AttentionBackwardParams& p, const TilePair<kRowTileSize, kDim>& own,
                  const QueryStage<kDim>& stage, int lead) {
    Sums scores[kQueryStep / kMmaCols] = {};
    Sums dscores[kQueryStep / kMmaCols] = {};
    int first_key = warp_index() * kMmaRows;
    add_dots(scores, own.first, first_key, stage.tiles.first);
    add_dots(dscores, own.second, first_key, stage.tiles.second);
#pragma unroll
    for (int i = 0; i < kQueryStep / kMmaCols; i++) {
      int query = i * kMmaCols + lane_col();
      float2 lse = load_shared_floats(stage.lse + query * sizeof(float));
      float2 delta = load_shared_floats(stage.delta + query * sizeof(float));
#pragma unroll
      for (int value = 0; value < 4; value++) {
        bool seen = in_window(query + value % 2 - lead - lane_row(value / 2), p.window);
        float weight = probability(p, scores[i][value], value % 2 == 0 ? lse.x : lse.y);
        scores[i][value] = seen ? weight : 0.0f;
        dscores[i][value] = scores[i][value] * (dscores[i][value] - (value % 2 == 0 ? delta.x : delta.y));
      }
    }
    add_weighted_rows(dvalue, scores, stage.tiles.second, 0);
    add_weighted_rows(dkey, dscores, stage.tiles.first, 0);
  }
};

// The steps through the queries that see a tile of keys, head by head. Without a window, the tile's subtree
// is one run of rows, and positions are counted as if it were one sequence: only their order matters. With
// a window, each tile that starts within it is a run.
struct QueryWalk {
  const AttentionBackwardParams& p;
  const RowTile& keys;
  const int keys_index;
  int head, run;
  int row, end_row, position;

  INLINE QueryWalk(const AttentionBackwardParams& p, const RowTile& keys, int keys_index, int head)
      : p(p), keys(keys), keys_index(keys_index), head(head) {
    start(keys_index, keys);
  }

  INLINE void advance() {
    row += kQueryStep;
    position += kQueryStep;
    if (row < end_row) {
      return;
    }
    int next = p.window == kNoWindow ? keys.after_subtree : next_in_window();
    if (next < keys.after_subtree) {
      start(next, p.tiles[next]);
    } else {
      head++;
      start(keys_index, keys);
    }
  }

 private:
  INLINE void start(int index, const RowTile& tile) {
    run = index;
    row = tile.first_row;
    end_row = p.window == kNoWindow ? tile.subtree_end : tile.end_row;
    position = tile.position;
  }

  // If a tile is too late to see the last key, so is its subtree.
  INLINE int next_in_window() const {
    int last_key = keys.position + keys.end_row - keys.first_row - 1;
    int next = run + 1;
    while (next < keys.after_subtree && !in_window(p.tiles[next].position - last_key, p.window)) {
      next = p.tiles[next].after_subtree;
    }
    return next;
  }
};

// The second pass: a block has one tile of one K/V head, and walks the rows that see it for each query
// head of the group.
template <int kDim>
INLINE void key_gradients(const AttentionBackwardParams& p) {
  int tile_index = p.tiles[blockIdx.x / p.heads.kv].by_work;
  const RowTile tile = p.tiles[tile_index];
  int kv_head = blockIdx.x % p.heads.kv;
  int group = p.heads.query / p.heads.kv;
  int first_key = tile.first_row + warp_index() * kMmaRows;
  int end_head = (kv_head + 1) * group;
  QueryWalk walk(p, tile, tile_index, kv_head * group);
  TilePair<kRowTileSize, kDim> own(shared_memory(), 0);
  load_keys_and_values(own, p, tile, kv_head);
  QueryStage<kDim>(0).load(p, walk.row, walk.end_row, walk.head);

  KeyGradients<kDim> gradients;
#pragma unroll 1
  for (unsigned step = 0; walk.head < end_head; step++) {
    int lead = tile.position + warp_index() * kMmaRows - walk.position;
    walk.advance();
    await_copies<0>();
    if (walk.head < end_head) {
      QueryStage<kDim>(step + 1).load(p, walk.row, walk.end_row, walk.head);
    }
    bool seen = lead < kQueryStep && -lead - (kMmaRows - 1) < p.window;
    if (first_key < tile.end_row && seen) {
      gradients.add(p, own, QueryStage<kDim>(step), lead);
    }
  }

#pragma unroll
  for (int half = 0; half < 2; half++) {
    int key = first_key + lane_row(half);
    bf16* dkey = at(p.dqkv, key, (p.heads.query + kv_head) * kDim);
    store_row(dkey, gradients.dkey, half, p.scale, key < tile.end_row);
    store_row(dkey + p.heads.kv * kDim, gradients.dvalue, half, 1.0f, key < tile.end_row);
  }
}

}  // namespace

KERNEL(kThreads, 3) attention_queries_64(AttentionBackwardParams p) {
  query_gradients<64>(p);
}
KERNEL(kThreads, 2) attention_queries_128(AttentionBackwardParams p) {
  query_gradients<128>(p);
}
KERNEL(kThreads, 3) attention_keys_64(AttentionBackwardParams p) {
  key_gradients<64>(p);
}
KERNEL(kThreads, 2) attention_keys_128(AttentionBackwardParams p) {
  key_gradients<128>(p);
}
