// The instructions at which the lanes of a warp meet. Each lane leaves its operands in data and waits.
#include "arithmetic.h"
#include "fragments.h"
#include "machine.h"

namespace emulator {
namespace {

template <typename Visit>
void for_each_lane(u32 lanes, Visit visit) {
  for (; lanes != 0; lanes &= lanes - 1) {
    visit(__builtin_ctz(lanes));
  }
}

// Returns the lane that a shuffle reads, or -1 if that is out of range.
int shuffle_source(Shuffle mode, int lane, int operand, u32 bounds) {
  const int segment = bounds >> 8 & 31;
  const int limit = (lane & segment) | (bounds & 31 & ~segment);
  if (mode == kShuffleUp) {
    return lane - operand >= limit ? lane - operand : -1;
  }
  int source = (lane & segment) | (operand & ~segment);
  if (mode != kShuffleIndex) {
    source = mode == kShuffleDown ? lane + operand : lane ^ operand;
  }
  return source <= limit ? source : -1;
}

using Pairs = u32 __attribute__((vector_size(8 * sizeof(u32))));
using Floats = f32 __attribute__((vector_size(8 * sizeof(f32))));

// halves[i][0] and halves[i][1] get the low and the high values of pairs[i].
template <int kRows>
void widen(Floats (&halves)[kRows][2], const u32 (&pairs)[kRows][8]) {
  for (int i = 0; i < kRows; i++) {
    Pairs row;
    memcpy(&row, pairs[i], sizeof row);
    halves[i][0] = reinterpret_cast<Floats>(row << 16);
    halves[i][1] = reinterpret_cast<Floats>(row & 0xffff0000);
  }
}

// Each output sums its own 16 products upwards, and so depends on no other row or column.
void multiply_pairs(f32 (&products)[16][8], const u32 (&a_pairs)[16][8], const u32 (&b_pairs)[8][8]) {
  constexpr int kRowsAtOnce = 8;
  Floats a[16][2];
  Floats b[8][2];
  widen(a, a_pairs);
  widen(b, b_pairs);
  for (int m = 0; m < 16; m += kRowsAtOnce) {
    Floats sums[kRowsAtOnce] = {};
#pragma GCC unroll 16
    for (int k = 0; k < 16; k++) {
#pragma GCC unroll 8
      for (int i = 0; i < kRowsAtOnce; i++) {
        sums[i] += read_bytes<f32>(reinterpret_cast<const f32*>(&a[m + i][k % 2]) + k / 2) * b[k / 2][k % 2];
      }
    }
    memcpy(products[m], sums, sizeof sums);
  }
}

// C is added last, so that as on hardware, an output's bits change if K is cut into steps differently.
void multiply_fragments(Lane* lanes, size_t first_register) {
  // A register holds two neighbours along K, and they stay together until they are multiplied.
  u32 a[16][8];
  u32 b[8][8];
#pragma GCC unroll 32
  for (u32 lane = 0; lane < kWarpSize; lane++) {
    const u32* registers = lanes[lane].data.b32 + first_register;
#pragma GCC unroll 4
    for (u32 i = 0; i < 8; i += 2) {
      a[a_position(lane, i).row][a_position(lane, i).column / 2] = registers[i / 2];
    }
#pragma GCC unroll 2
    for (u32 i = 0; i < 4; i += 2) {
      b[b_position(lane, i).row / 2][b_position(lane, i).column] = registers[4 + i / 2];
    }
  }
  f32 products[16][8];
  multiply_pairs(products, a, b);
#pragma GCC unroll 32
  for (u32 lane = 0; lane < kWarpSize; lane++) {
    u32* c = lanes[lane].data.b32 + first_register + 6;
#pragma GCC unroll 4
    for (u32 i = 0; i < 4; i++) {
      c[i] = bits_of(as_f32(c[i]) + products[c_position(lane, i).row][c_position(lane, i).column]);
    }
  }
}

}  // namespace

ALWAYS_INLINE void Lane::meet(Meeting meeting, u32 line) {
  line_ = line;
  meeting_ = meeting;
  const u32 self = 1u << laneid;
  if ((meeting.mask & self) == 0) {
    fail(kLaunchFailed, "lane %u is not in its own mask, %#x", laneid, meeting.mask);
  }
  if (warp_->meeting == 0) {
    warp_->first_meeting = meeting;
    warp_->one_meeting = true;
  } else if (!(warp_->first_meeting == meeting)) {
    warp_->one_meeting = false;
  }
  warp_->meeting |= self;
  if ((meeting.mask & warp_->alive & ~warp_->meeting) == 0 && try_to_finish_meeting()) {
    warp_->ready &= ~self;
    return;
  }
  suspend();
}

u32 Lane::absent_lanes() const {
  u32 absent = meeting_.mask & warp_->alive & ~warp_->meeting;
  if (warp_->one_meeting) {
    return absent;
  }
  for_each_lane(meeting_.mask & warp_->meeting,
                [&](u32 lane) { absent |= u32(!(warp_->lanes[lane].meeting_ == meeting_)) << lane; });
  return absent;
}

[[gnu::noinline]] bool Lane::try_to_finish_meeting() {
  if (absent_lanes() != 0) {
    return false;
  }
  const u32 lanes = meeting_.mask & warp_->alive;
  meeting_.finish(*warp_, lanes);
  if (lanes == warp_->alive) {
    machine_->settle_traffic();
  }
  warp_->meeting &= ~lanes;
  warp_->ready |= lanes;
  return true;
}

void Lane::fail_deadlock() const {
  const Lane& other = warp_->lanes[__builtin_ctz(absent_lanes())];
  fail(kLaunchFailed, "deadlock: waiting for thread %u, which waits at line %u", other.index_, other.line_);
}

void Lane::require_whole_warp(u32 lanes) const {
  if (lanes != kFullMask) {
    fail(kLaunchFailed, "this instruction needs a whole warp, and only lanes %#x are alive", lanes);
  }
}

void Lane::sync_warp(u32 mask, u32 line) {
  meet({finish_sync, mask, 0}, line);
}

void Lane::finish_sync(Warp& warp, u32 lanes) {
  const u32 now = warp.lanes->machine_->tick();
  if (lanes == warp.alive) {
    warp.synced_at = now;
    return;
  }
  for_each_lane(lanes, [&](u32 lane) {
    for_each_lane(lanes, [&](u32 other) { warp.lanes[lane].synced_with_[other] = now; });
  });
}

u32 Lane::shuffle(Shuffle mode, u32 value, u32 lane, u32 bounds, u32 mask, u32 line) {
  const int source = shuffle_source(mode, laneid, lane & 31, bounds);
  data.b32[0] = source >= 0;
  data.b32[1] = source >= 0 ? source : laneid;
  data.b32[2] = value;
  meet({finish_shuffle, mask, 0}, line);
  return data.b32[3];
}

// A lane that takes no part gives an undefined value, which is NaN here.
void Lane::finish_shuffle(Warp& warp, u32 lanes) {
  for_each_lane(lanes, [&](u32 lane) {
    Operands& data = warp.lanes[lane].data;
    const u32 source = data.b32[1];
    data.b32[3] = lanes >> source & 1 ? warp.lanes[source].data.b32[2] : ~0u;
  });
}

u32 Lane::gather(u32 value, u32 mask, u32 line) {
  data.b32[0] = value;
  meet({finish_gather, mask, 0}, line);
  return data.b32[1];
}

void Lane::finish_gather(Warp& warp, u32 lanes) {
  u32 values[kWarpSize] = {};
  for_each_lane(lanes, [&](u32 lane) { values[lane] = warp.lanes[lane].data.b32[0]; });
  for_each_lane(lanes, [&](u32 lane) {
    memcpy(warp.lanes[lane].values, values, sizeof values);
    warp.lanes[lane].data.b32[1] = lanes;
  });
}

void Lane::load_matrices(Space space, u64 address, u32 count, bool transposed, u32 line) {
  line_ = line;
  if (laneid < 8 * count && resolve(space, address) != kShared) {
    fail(kIllegalAddress, "ldmatrix at address %#llx, which is not in shared memory", address);
  }
  data.b32[0] = address;
  count_ = count;
  meet({transposed ? finish_load_matrices<true> : finish_load_matrices<false>, kFullMask, line}, line);
}

template <bool kTransposed>
void Lane::finish_load_matrices(Warp& warp, u32 lanes) {
  const Lane& first = warp.lanes[__builtin_ctz(lanes)];
  first.require_whole_warp(lanes);
  const u32 count = first.count_;
  u16 rows[kWarpSize][8];
  for (u32 row = 0; row < 8 * count; row++) {
    Lane& lane = warp.lanes[row];
    lane.check_alignment(lane.data.b32[0], sizeof rows[row]);
    const Access access = lane.locate(kShared, lane.data.b32[0], sizeof rows[row]);
    lane.note_read(access);
    lane.read(rows[row], access);
  }
  for (u32 matrix = 0; matrix < count; matrix++) {
#pragma GCC unroll 32
    for (u32 lane = 0; lane < kWarpSize; lane++) {
      const Position low = loaded_position(lane, 2 * matrix, kTransposed);
      const Position high = loaded_position(lane, 2 * matrix + 1, kTransposed);
      warp.lanes[lane].data.b32[matrix] = rows[low.row][low.column] | u32{rows[high.row][high.column]} << 16;
    }
  }
}

void Lane::multiply(u32 count, u32 line) {
  count_ = count;
  meet({finish_multiply, kFullMask, line}, line);
}

void Lane::finish_multiply(Warp& warp, u32 lanes) {
  const Lane& first = warp.lanes[__builtin_ctz(lanes)];
  first.require_whole_warp(lanes);
  for (u32 i = 0; i < first.count_; i++) {
    multiply_fragments(warp.lanes, i * kMultiplyRegisters);
  }
}

}  // namespace emulator
