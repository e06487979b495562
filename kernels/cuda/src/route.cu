// The choice of each row's experts, the grouping of slots by expert, and the sum of a row's slots.
#include "../experts.h"
#include "common.cuh"

namespace {

constexpr int kWarps = kThreads / kWarp;
constexpr int kLoadsInFlight = 8;

// The warp's place in a one-dimensional grid.
INLINE int warp_in_grid() {
  return blockIdx.x * kWarps + warp_index();
}

INLINE float logit_of(const RouteParams& p, int row, int expert) {
  return fmaxf(*at(p.logits, row, expert), -INFINITY);  // fmaxf drops a NaN
}

struct Choice {
  float logit;
  int expert;

  INLINE bool precedes(const Choice& other) const {
    return logit > other.logit || (logit == other.logit && expert < other.expert);
  }
};

// The best of the row's experts that come after previous. The whole warp gets it.
INLINE Choice next_choice(const RouteParams& p, int row, const Choice& previous) {
  Choice best = {-INFINITY, p.logits.cols};
#pragma unroll 4
  for (int expert = lane_index(); expert < p.logits.cols; expert += kWarp) {
    Choice candidate = {logit_of(p, row, expert), expert};
    if (previous.precedes(candidate) && candidate.precedes(best)) {
      best = candidate;
    }
  }
  float logit = reduce_lanes(best.logit, kWarp, Max());
  return {logit, __reduce_min_sync(kAllLanes, best.logit == logit ? best.expert : p.logits.cols)};
}

struct Softmax {
  float top, total;

  INLINE float operator()(float logit) const { return expf(logit - top) / total; }
};

// Lane i has the logit of slot i, or -infinity past the last.
INLINE Softmax find_softmax(const RouteParams& p, int row, float chosen) {
  float top = __shfl_sync(kAllLanes, chosen, 0);
  float total = p.normalise ? expf(chosen - top) : 0.0f;
#pragma unroll 1
  for (int expert = lane_index(); !p.normalise && expert < p.logits.cols; expert += kWarp) {
    total += expf(logit_of(p, row, expert) - top);
  }
  return {top, reduce_lanes(total, kWarp, Sum())};
}

// Calls visit(slot, expert) in every lane, for 32 slots at a time, in order. Each warp has its own range of
// slots. Past its end, the expert is one that does not exist.
template <class Visit>
INLINE void each_slot(const GroupParams& p, Visit visit) {
  int share = divide_up(p.slots, kThreads) * kWarp;
  int end = min((warp_index() + 1) * share, p.slots);
#pragma unroll 1
  for (int first = warp_index() * share; first < end; first += kLoadsInFlight * kWarp) {
    int experts[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; i++) {
      int slot = first + i * kWarp + lane_index();
      experts[i] = slot < end ? p.choices[slot] : gridDim.x;
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; i++) {
      if (first + i * kWarp < end) {
        visit(first + i * kWarp + lane_index(), experts[i]);
      }
    }
  }
}

// Where the tiles start of an expert that has so many slots before it. That leaves room for a partial tile of
// each earlier expert that can have a slot, so it needs no count of theirs.
INLINE int first_tile(const GroupParams& p, int expert, int slots_before) {
  return slots_before / p.tile_rows + min(expert, slots_before);
}

INLINE void cut_into_tiles(const GroupParams& p, const SlotGroup& group) {
  int first = first_tile(p, group.expert, group.first);
  int end = first_tile(p, group.expert + 1, group.first + group.count);
  for (int i = threadIdx.x; i < end - first; i += kThreads) {
    int done = min(i * p.tile_rows, group.count);
    p.grouping.tiles[first + i] = {group.expert, group.first + done, min(p.tile_rows, group.count - done)};
  }
}

}  // namespace

// A warp for each row.
KERNEL(kThreads) route(RouteParams p) {
  int row = warp_in_grid();
  if (row >= p.logits.rows) {
    return;
  }
  Choice own = {-INFINITY, 0};
  Choice last = {INFINITY, -1};
#pragma unroll 1
  for (int slot = 0; slot < p.active; slot++) {
    last = next_choice(p, row, last);
    own = slot == lane_index() ? last : own;
  }
  Softmax softmax = find_softmax(p, row, own.logit);
  if (lane_index() < p.active) {
    p.choices[row * p.active + lane_index()] = own.expert;
    p.weights[row * p.active + lane_index()] = softmax(own.logit);
  }
}

// A warp for each row.
KERNEL(kThreads) route_backward(RouteParams p) {
  int row = warp_in_grid();
  if (row >= p.logits.rows) {
    return;
  }
  const int* choices = p.choices + row * p.active;
  const float* dweights = p.weights + row * p.active;
  bool has_slot = lane_index() < p.active;
  float chosen = has_slot ? logit_of(p, row, choices[lane_index()]) : -INFINITY;
  Softmax softmax = find_softmax(p, row, chosen);
  float mean = reduce_lanes(has_slot ? softmax(chosen) * dweights[lane_index()] : 0.0f, kWarp, Sum());
#pragma unroll 1
  for (int expert = lane_index(); expert < p.logits.cols; expert += kWarp) {
    bool in_softmax = !p.normalise;
    float dweight = 0.0f;
#pragma unroll 1
    for (int slot = 0; slot < p.active; slot++) {
      bool is_chosen = choices[slot] == expert;
      in_softmax |= is_chosen;
      dweight += is_chosen ? dweights[slot] : 0.0f;
    }
    float dlogit = softmax(logit_of(p, row, expert)) * (dweight - mean);
    *at(p.dlogits, row, expert) = to_bf16(in_softmax ? dlogit : 0.0f);
  }
}

// A counting sort with a block for each expert. Each reads all choices, so none needs another's result.
KERNEL(kThreads) group_slots(GroupParams p) {
  int own = blockIdx.x;
  int before = 0;
  int count = 0;
  each_slot(p, [&](int, int expert) {
    before += expert < own;
    count += expert == own;
  });
  __shared__ int2 counts[kWarps];
  int2 warp_counts = {__reduce_add_sync(kAllLanes, before), __reduce_add_sync(kAllLanes, count)};
  if (lane_index() == 0) {
    counts[warp_index()] = warp_counts;
  }
  __syncthreads();

  SlotGroup group = {own, 0, 0};
  int next = 0;  // the warp's place in the order
#pragma unroll
  for (int warp = 0; warp < kWarps; warp++) {
    group.first += counts[warp].x;
    group.count += counts[warp].y;
    next += counts[warp].x + (warp < warp_index() ? counts[warp].y : 0);
  }
  if (threadIdx.x == 0) {
    p.grouping.experts[own] = group;
  }
  cut_into_tiles(p, group);
  if (warp_counts.y == 0) {
    return;
  }
  each_slot(p, [&](int slot, int expert) {
    unsigned lanes = __ballot_sync(kAllLanes, expert == own);
    if (expert == own) {
      int earlier = __popc(lanes & ((1u << lane_index()) - 1));
      p.grouping.order[next + earlier] = slot / p.active * kMaxActive + slot % p.active;
    }
    next += __popc(lanes);
  });
}

// The grid is rows × blocks of a row, with a vector for each thread.
KERNEL(kThreads) combine(CombineParams p) {
  int row = blockIdx.x;
  int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  if (col >= p.dst.cols) {
    return;
  }
  Vector sum = {};
#pragma unroll 4
  for (int slot = 0; slot < p.count; slot++) {
    float weight = p.weights != nullptr ? p.weights[row * p.count + slot] : 1.0f;
    Vector values = load(at(p.slots, row, slot * p.dst.cols + col));
#pragma unroll
    for (int i = 0; i < kVector; i++) {
      sum[i] = fmaf(weight, values[i], sum[i]);
    }
  }
  store(at(p.dst, row, col), sum);
}

// A warp for each slot.
KERNEL(kThreads) combine_backward(CombineBackwardParams p) {
  int slot = warp_in_grid();
  int row = slot / p.count;
  if (row >= p.ddst.rows) {
    return;
  }
  int first_col = slot % p.count * p.ddst.cols;
  float weight = p.weights[slot];
  float dot = 0.0f;
#pragma unroll 1
  for (int col = lane_index() * kVector; col < p.ddst.cols; col += kWarp * kVector) {
    Vector ddst = load(at(p.ddst, row, col));
    dot = add_dot(dot, ddst, load(at(p.slots, row, first_col + col)));
    store(at(p.dslots, row, first_col + col), ddst * weight);
  }
  dot = reduce_lanes(dot, kWarp, Sum());
  if (lane_index() == 0) {
    p.dweights[slot] = dot;
  }
}
