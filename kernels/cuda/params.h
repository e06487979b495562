// What the host and the kernels agree on: block shapes, the plan's records, and the one parameter of
// each kernel. Go reads this file through cgo, so both sides have the same layouts. It lies beside the
// Go files because the Go build cache does not look into src/.
#ifndef LOCKSTEP_PARAMS_H_
#define LOCKSTEP_PARAMS_H_

#include <stdint.h>

#ifdef __CUDACC__
#define DEVICE(type) type*
#else
#define DEVICE(type) uint64_t
#endif

typedef uint16_t bf16;

// These are part of the numeric contract: changing one changes the bits of every logprob.
enum {
  kPageSize = 64,
  kSpanSize = 512,
  kProjectChunk = 512,  // x·Aᵀ sums this many inputs at a time, and then adds the sums in order
  kNormThreads = 256,
  kVocabularyThreads = 512,
};

enum {
  kMaxParts = 3,
  kVector = 8,     // elements that a thread moves at a time: 16 bytes of bf16
  kThreads = 128,  // in a block, unless its kernel has a number of its own
  kSumThreads = 512,
  kVectorsPerThread = 4,  // in logprobs_backward
};

// The matmul tiles: rows, columns and depth of one step, and steps in flight.
enum { kLargeRows = 128, kLargeCols = 128, kLargeDepth = 64, kLargeStages = 3 };
enum { kMediumRows = 64, kMediumCols = 64, kMediumDepth = 64, kMediumStages = 4 };
enum { kSmallRows = 32, kSmallCols = 32, kSmallDepth = 128, kSmallStages = 4 };
enum { kThinRows = 16, kThinCols = 32, kThinDepth = 128, kThinStages = 6 };

// The attention tiles. A slot is one query head of one row.
enum {
  kPrefillSlots = 64,
  kDecodeSlots = 16,
  kRowTileSize = 64,
  kQueryStep = 32,  // queries that attention_keys takes at a time
  kAttentionStages = 2,
  // A span's partial result is Dim outputs, the maximum, the sum, four lanes' shares of the sum, and
  // padding to a whole 32-byte sector.
  kSpanStatistics = 8,
};

// The window of a layer that has none.
enum { kNoWindow = INT32_MAX };

// spin's blocks on each multiprocessor, and independent tiles of sums in each warp.
enum { kSpinBlocks = 4, kSpinSums = 8 };

typedef struct {
  DEVICE(bf16) data;
  int rows, cols, stride;
} BF16Tensor;

typedef struct {
  DEVICE(float) data;
  int rows, cols, stride;
} F32Tensor;

typedef struct {
  int query, kv, dim;
} Heads;

// The plan's records.

typedef struct {
  int token;
  int position;
  int page;     // the one that holds position
  int adapter;  // or -1
  int run_end;  // the first later row with another adapter
} Row;

typedef struct {
  DEVICE(const bf16) weights;
  DEVICE(const int) offsets;
  int rank;
  float scale;
} Adapter;

typedef struct {
  int from, to, first, count;
} PageCopy;

// Some slots of one segment or cohort, and the pages that they attend to. For each K/V head, slot s is
// query head s % group of row s / group. A tile with end_page = 0 is padding.
typedef struct {
  int row, position;  // of the segment's first token
  int page_table;     // where the segment's pages start in the plan's table
  int first_slot, end_slot;
  int first_page, end_page;
  int shared_pages;  // of a decode tile: so many of its first pages are already in its partial result
} QueryTile;

// Up to kRowTileSize rows of one segment, for attention's backward.
typedef struct {
  int first_row, end_row;
  int position;       // of the first row
  int subtree_end;    // the rows before this one, from first_row on, see the tile's keys
  int after_subtree;  // the index of the tile that starts at subtree_end
  int previous;       // the tile with the positions just before, or -1
  int by_work;        // entry i names the tile with the i-th most rows to walk
} RowTile;

// The kernels' parameters.

// A fused matmul and the plan's adapters. Without adapters, rank is 0 and there is one part.
typedef struct {
  DEVICE(const Row) rows;
  DEVICE(const Adapter) adapters;
  int index;
  int inputs;
  int widths[kMaxParts];
  int rank;  // the forest's: columns of u for each part
} Site;

// dst = x·weight + u·(B or A) + bias. Backward, these are dx, dy and du.
typedef struct {
  BF16Tensor dst;
  F32Tensor wide_dst;  // takes the place of dst, if present
  BF16Tensor x, weight, u;
  DEVICE(const float) bias;
  Site site;
  int row_tiles, col_tiles;
} LinearParams;

// u = scale·x·Aᵀ. Backward, du = scale·dy·Bᵀ.
typedef struct {
  BF16Tensor u, x;
  DEVICE(float) partials;  // chunks × u.rows × u.cols, if each chunk has its own block
  Site site;
  int chunks;
  int backward;
} ProjectParams;

typedef struct {
  DEVICE(float) grad;
  BF16Tensor du, dy, u, x;
  Site site;
} GradientParams;

typedef struct {
  BF16Tensor dst, qkv, pages;
  DEVICE(float) lse;
  DEVICE(float) partials;  // decode tiles × query heads × (dim + kSpanStatistics)
  DEVICE(const QueryTile) tiles;
  DEVICE(const int) page_table;
  DEVICE(const int) first_tiles;  // each row's first decode tile
  DEVICE(const float) sinks;      // one for each query head, or absent
  Heads heads;
  float scale;
  int window;
  int shared_tiles;  // with 0, decode ignores its tiles' shared_pages
  int folded;        // whether decode leaves partial results for attention_fold
} AttentionParams;

typedef struct {
  BF16Tensor dqkv, ddst, dst, qkv;
  DEVICE(const float) lse;
  DEVICE(float) delta;  // ddst·dst, laid out like lse
  DEVICE(const RowTile) tiles;
  int tile_count;
  Heads heads;
  float scale;
  int window;
} AttentionBackwardParams;

// Backward, dst is dqkv.
typedef struct {
  BF16Tensor dst, qkv, pages;
  F32Tensor table;
  DEVICE(const float) query_norm;
  DEVICE(const float) key_norm;
  DEVICE(const Row) rows;
  Heads heads;
  float eps;
} RopeParams;

typedef struct {
  BF16Tensor pages;
  DEVICE(const PageCopy) copies;
  Heads heads;
} CopyParams;

typedef struct {
  BF16Tensor dst, sum, x, delta;
  DEVICE(const float) weight;
  float eps;
} NormParams;

typedef struct {
  BF16Tensor dsum, ddst, sum;
  DEVICE(const float) weight;
  float eps;
} NormBackwardParams;

typedef struct {
  int width;               // of one slot's result
  float limit, sharpness;  // a limit of 0 stands for the plain gate
} Gate;

typedef struct {
  BF16Tensor dst, gate_up;
  Gate gate;
} SwiGLUParams;

typedef struct {
  BF16Tensor dgate_up, ddst, gate_up;
  Gate gate;
} SwiGLUBackwardParams;

typedef struct {
  BF16Tensor dst, src;
  DEVICE(const int) indices;
  int index_stride;
} GatherParams;

typedef struct {
  BF16Tensor dsrc, ddst;
  DEVICE(const int) indices;
  DEVICE(const float) weights;
} GatherBackwardParams;

typedef struct {
  int token;
  float temperature;
} Pick;

typedef struct {
  float temperature, top_p;
  int top_k;
  float uniform;
} Draw;

typedef struct {
  DEVICE(float) logp;
  DEVICE(float) lse;
  F32Tensor logits;
  DEVICE(const Pick) picks;
} LogprobsParams;

typedef struct {
  BF16Tensor dlogits;
  F32Tensor logits;
  DEVICE(const float) lse;
  DEVICE(const Pick) picks;
} LogprobsBackwardParams;

typedef struct {
  DEVICE(float) logp;
  F32Tensor logits;
  DEVICE(const Pick) picks;
  DEVICE(const int) ends;
} MultiLogprobsParams;

typedef struct {
  BF16Tensor dlogits;
  F32Tensor logits;
  DEVICE(const Pick) picks;
  DEVICE(const int) ends;
  DEVICE(const float) weights;
} MultiLogprobsBackwardParams;

typedef struct {
  DEVICE(int) tokens;
  DEVICE(float) logp;
  F32Tensor logits;
  DEVICE(const Draw) draws;
} SampleParams;

// For zero, convert and sum_squares.
typedef struct {
  DEVICE(void) dst;
  DEVICE(const float) src;
  int64_t vectors;
} FlatParams;

typedef struct {
  DEVICE(float) weights;
  DEVICE(float) moment1;
  DEVICE(float) moment2;
  DEVICE(float) grad;
  int64_t vectors;
  float grad_scale, beta1, beta2, eps;
  float decay;             // 1 - rate·weight decay
  float step;              // rate / correction 1
  float root_correction2;  // its square root
} AdamWParams;

typedef struct {
  DEVICE(float) totals;  // one for each thread, or absent
  int64_t rounds;
} SpinParams;

#endif  // LOCKSTEP_PARAMS_H_
