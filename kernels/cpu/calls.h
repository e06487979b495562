// What Go hands to the kernels: one struct of operands per op. Go has checked every shape and index.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "pool.h"

// These repeat package kernels; operands.go fails to compile if they differ.
#define PAGE_SLOTS 64
#define SPAN_SLOTS 512
#define MAX_PARTS 3
#define SQUARE_SUMS 256
#define NONE (-1)
#define MAX_EXPERTS 512
#define FORMAT_PLAIN 0
#define FORMAT_NF4 1
#define FORMAT_MXFP4 2

#define MAX_HEAD_DIM 128
#define PANEL 32           // outputs in one panel of a matrix
#define QUERY_BLOCK 24     // queries that one task of attention's forward takes
#define SHARED_BLOCK 64    // or up to this many, from one-token segments that share pages
#define BACKWARD_CHUNKS 8  // ranges of rows that attention's backward runs side by side

struct tensor {
  uintptr_t addr;  // 0 if absent
  long rows, cols, stride;
};

struct matrix {
  uintptr_t addr;
  long rows, cols;
  long format;
  float levels[16];  // what the codes of a packed format stand for
};

struct heads {
  long query, kv, dim;
};

struct adapter {
  uintptr_t weights, offsets;
  long rank;
  float scale;
};

struct row_info {
  int32_t token, position;
  int32_t adapter;      // or NONE
  int32_t adapter_end;  // the next row that has another adapter
  int32_t pages;        // where its sequence's pages start in forest.pages
  int32_t previous;     // the row at position - 1, or NONE
  int32_t subtree_end;  // rows from this one up to subtree_end see its key
};

// Queries of neighbouring rows. Those of one K/V head are numbered row * group + head within the group.
struct query_block {
  int32_t first, count;
};

struct page_copy {
  int32_t from, to, first, count;
};

struct forest {
  struct heads heads;
  long row_count, block_count, copy_count, rank;
  struct row_info* rows;
  struct query_block* blocks;
  struct page_copy* copies;
  struct adapter* adapters;
  int32_t* pages;
  long chunk_starts[BACKWARD_CHUNKS + 1];
  float* ancestor_grads;  // [BACKWARD_CHUNKS - 1][heads.kv][max_ancestors][key, value][heads.dim]
  long max_ancestors;
};

struct slot {
  int32_t row, index;
};

// The slots of all rows, grouped by expert.
struct routing {
  long experts;
  int32_t* starts;  // each expert's first slot, and then the number of slots
  struct slot* slots;
};

struct pack_call {
  struct matrix weight;
  long first_row, rows;
};

struct embed_call {
  struct tensor dst;
  struct matrix table;
  struct forest* forest;
};

struct norm_call {
  struct tensor dst, sum, x, delta, weight;
  float eps;
};

struct norm_backward_call {
  struct tensor dsum, ddst, sum, weight;
  float eps;
};

struct site {
  struct forest* forest;  // NULL if no adapter takes part
  long index, parts;
  long starts[MAX_PARTS + 1];  // each part's first output
};

struct linear_call {
  struct tensor dst, u, x, bias;
  struct matrix weight;
  struct site site;
};

struct linear_backward_call {
  struct tensor dx, grad, du, dy, u, x;
  struct matrix weight;
  struct site site;
};

struct router {
  struct tensor choices, logits;
  bool normalise;
};

struct route_call {
  struct router router;
  struct tensor weights;
  struct routing* routing;
};

struct route_backward_call {
  struct router router;
  struct tensor dlogits, dweights;
};

struct stack {
  struct routing* routing;
  long stride;  // bytes from one expert's matrix to the next
};

// linear has tensors of slots, and the first expert's matrix.
struct expert_linear_call {
  struct linear_call linear;
  struct stack stack;
};

struct expert_linear_backward_call {
  struct linear_backward_call linear;
  struct stack stack;
};

struct combine_call {
  struct tensor dst, slots, weights;
};

struct combine_backward_call {
  struct tensor dslots, dweights, ddst, slots, weights;
};

struct rope {
  struct tensor table, query_norm, key_norm;
  float eps;
};

struct rope_call {
  struct tensor dst, pages, qkv;
  struct rope rope;
  struct forest* forest;
};

struct rope_backward_call {
  struct tensor dqkv, qkv;
  struct rope rope;
  struct forest* forest;
};

struct focus {
  long window;  // or 0
  struct tensor sinks;
};

struct attention_call {
  struct tensor dst, lse, qkv, pages;
  struct focus focus;
  struct forest* forest;
};

struct attention_backward_call {
  struct tensor dqkv, ddst, dst, lse, qkv;
  struct focus focus;
  struct forest* forest;
};

struct gate {
  long slots;
  float limit, sharpness;
};

struct swiglu_call {
  struct tensor dst, gate_up;
  struct gate gate;
};

struct swiglu_backward_call {
  struct tensor dgate_up, ddst, gate_up;
  struct gate gate;
};

struct gather_call {
  struct tensor dst, src, rows;
};

struct gather_backward_call {
  struct tensor dsrc, ddst, rows, weights;
};

struct logprobs_call {
  struct tensor logp, lse, logits, picks;
};

struct logprobs_backward_call {
  struct tensor dlogits, logits, lse, picks;
};

struct multi_logprobs_call {
  struct tensor logp, logits, picks, ends;
};

struct multi_logprobs_backward_call {
  struct tensor dlogits, logits, picks, ends, weights;
};

struct sample_call {
  struct tensor tokens, logp, logits, draws;
};

struct copy_call {
  uintptr_t dst, src;  // without src, zeros
  long bytes;
};

struct sum_squares_call {
  uintptr_t dst, x;
  long count;
};

struct adamw_call {
  uintptr_t weights, moment1, moment2, grad;
  long count;
  float learning_rate, beta1, beta2, eps, weight_decay, correction1, correction2, grad_scale;
};

struct spin_call {
  long rounds;
  float factor;
};

typedef void kernel(struct pool* pool, const void* call);

// The kernels as compiled for one instruction set.
struct kernels {
  void (*pack)(struct pool* pool, const struct pack_call* call, const void* src);
  void (*pack_codes)(struct pool* pool, const struct pack_call* call, const void* codes, const void* scales);
  kernel* embed;
  kernel* norm;
  kernel* norm_backward;
  kernel* linear;
  kernel* linear_backward;
  kernel* route;
  kernel* route_backward;
  kernel* expert_linear;
  kernel* expert_linear_backward;
  kernel* combine;
  kernel* combine_backward;
  kernel* rope_store;
  kernel* rope_backward;
  kernel* attention;
  kernel* attention_backward;
  kernel* swiglu;
  kernel* swiglu_backward;
  kernel* gather;
  kernel* scatter;
  kernel* gather_backward;
  kernel* logprobs;
  kernel* logprobs_backward;
  kernel* multi_logprobs;
  kernel* multi_logprobs_backward;
  kernel* sample;
  kernel* copy;
  kernel* sum_squares;
  kernel* adamw;
  kernel* spin;
  long spin_flops;  // in one round, per thread
};

// Each returns NULL if this processor lacks the instructions.
const struct kernels* cpu_avx512_kernels(void);
const struct kernels* cpu_avx2_kernels(void);
const struct kernels* cpu_neon_kernels(void);
const struct kernels* cpu_portable_kernels(void);
