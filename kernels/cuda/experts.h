// What params.h is to the other kernels, for those of packed weights and of experts.
#ifndef LOCKSTEP_EXPERTS_H_
#define LOCKSTEP_EXPERTS_H_

#include "params.h"

enum {
  kLevels = 16,
  kPieceWeights = 32,  // that a thread copies and decodes at a time: 16 bytes of codes, with one scale
  kPieceBytes = 20,    // in shared memory: the codes, and the word that holds the scale
  kMaxActive = 16,
};

// Row-major 4-bit codes, and row-major scales whose rows are whole words.
typedef struct {
  DEVICE(const uint8_t) codes;
  DEVICE(const uint8_t) scales;  // of the row's first column, even if the codes start later
  int rows, cols;
  int first_col;                  // of the codes
  int code_stride, scale_stride;  // in bytes
  int exponent_scales;            // a byte for each 32 weights, and not an fp32 for each 64
  float levels[kLevels];
} PackedMatrix;

typedef struct {
  LinearParams linear;  // without its weight
  PackedMatrix weight;
} PackedLinearParams;

// A tensor of slots.
typedef struct {
  BF16Tensor first;  // each row's first slot
  int step;          // elements from one slot to the next; 0 if they share one
} SlotTensor;

// Neighbours in a Grouping's order that have one expert.
typedef struct {
  int expert, first, count;
} SlotGroup;

// What Route leaves in the plan.
typedef struct {
  DEVICE(int) order;          // all slots, by expert and then by row, each as row·kMaxActive + slot
  DEVICE(SlotGroup) experts;  // the slots of each
  DEVICE(SlotGroup) tiles;    // the same, cut to a matmul's height, with empty ones among them
} Grouping;

typedef struct {
  DEVICE(int) choices;
  DEVICE(float) weights;  // backward, their gradient
  BF16Tensor dlogits;
  F32Tensor logits;
  int active;
  int normalise;
} RouteParams;

typedef struct {
  Grouping grouping;
  DEVICE(const int) choices;
  int slots, active, tile_rows;
} GroupParams;

// LinearParams for every expert. Of plain and packed, one is the first expert's matrix.
typedef struct {
  SlotTensor dst, x, u;
  BF16Tensor plain;
  PackedMatrix packed;
  int64_t expert_bytes;  // from one matrix to the next
  F32Tensor bias;
  Site site;
  Grouping grouping;
  int row_tiles, col_tiles;
} ExpertLinearParams;

typedef struct {
  SlotTensor u, x;
  Site site;
  Grouping grouping;
  int backward;
} ExpertProjectParams;

typedef struct {
  DEVICE(float) grad;
  SlotTensor du, dy, u, x;
  Site site;
  Grouping grouping;
} ExpertGradientParams;

typedef struct {
  BF16Tensor dst, slots;
  DEVICE(const float) weights;  // or absent
  int count;                    // of slots in a row
} CombineParams;

typedef struct {
  BF16Tensor dslots, ddst, slots;
  DEVICE(float) dweights;
  DEVICE(const float) weights;
  int count;
} CombineBackwardParams;

#endif  // LOCKSTEP_EXPERTS_H_
