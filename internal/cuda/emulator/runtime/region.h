// Device memory, together with the history that the checks need: who last wrote and read each byte.
#ifndef LOCKSTEP_EMULATOR_REGION_H_
#define LOCKSTEP_EMULATOR_REGION_H_

#include <cstring>

#include "mapping.h"

namespace emulator {

// Time advances at every launch, block and barrier. A stamp of time 0 means "never".
constexpr u32 kHostTime = 1;

// Accesses that are not ordered with each other share one stamp: the latest, with a scope that holds all.
enum Scope { kOneThread, kOneWarp, kOneBlock, kManyBlocks };
enum Manner { kPlain, kAtomic, kInFlight };

struct Stamp {
  u64 time : 32;
  u64 line : 18;
  u64 thread : 10;
  u64 scope : 2;
  u64 manner : 2;
};

struct History {
  Stamp write, read;
};

// The histories of one access, which has the same number of bytes in each.
struct Histories {
  History* first;
  u32 count;

  History* begin() const { return first; }
  History* end() const { return first + count; }
};

// A chunk of 16 bytes has one history until a narrower access splits it, so that the checks are exact to
// the byte and yet cheap for vectors. A chunk at level k has 2^k histories, in that level's own array.
class Region {
 public:
  static constexpr u32 kChunk = 16;

  explicit Region(u64 size)
      : size_(size),
        chunks_((size + kChunk - 1) / kChunk),
        mapping_(chunks_ * (kChunk + kHistoriesPerChunk * sizeof(History) + 1)),
        bytes_(mapping_.bytes()),
        histories_(reinterpret_cast<History*>(bytes_ + chunks_ * kChunk)),
        levels_(reinterpret_cast<u8*>(histories_ + chunks_ * kHistoriesPerChunk)) {}

  u64 size() const { return size_; }

  // Bytes are stored inverted: an untouched page then reads as all ones, which is NaN in every format.
  void read(void* dst, u64 offset, u64 size) const { invert(static_cast<u8*>(dst), bytes_ + offset, size); }
  void write(u64 offset, const void* src, u64 size) {
    invert(bytes_ + offset, static_cast<const u8*>(src), size);
  }
  void poison(u64 offset, u64 size) { memset(bytes_ + offset, 0, size); }

  // Here and in record_write, size is a power of two up to kChunk, and divides offset.
  Histories histories(u64 offset, u32 size) {
    const u64 chunk = offset / kChunk;
    const u32 needed = kFinestLevel - __builtin_ctz(size);
    if (levels_[chunk] < needed) {
      split(chunk, needed);
    }
    const u32 level = levels_[chunk];
    return {at_level(chunk, level) + (offset % kChunk >> (kFinestLevel - level)), 1u << (level - needed)};
  }

  void record_write(u64 offset, u32 size, Stamp stamp) {
    if (size == kChunk) {
      levels_[offset / kChunk] = 0;
    }
    for (History& history : histories(offset, size)) {
      history = {stamp, {}};
    }
  }

  // Cuts any range into pieces that histories accepts.
  template <typename Visit>
  static void for_each_piece(u64 offset, u64 size, Visit visit) {
    for (const u64 end = offset + size; offset < end;) {
      u32 piece = 1u << __builtin_ctzll(offset | kChunk);
      while (piece > end - offset) {
        piece /= 2;
      }
      visit(offset, piece);
      offset += piece;
    }
  }

 private:
  static constexpr u32 kFinestLevel = 4;
  static constexpr u32 kHistoriesPerChunk = (2 << kFinestLevel) - 1;

  template <u64 kSize>
  static void invert(u8* dst, const u8* src) {
    typedef u8 Bytes __attribute__((vector_size(kSize)));
    Bytes bytes;
    memcpy(&bytes, src, kSize);
    bytes = ~bytes;
    memcpy(dst, &bytes, kSize);
  }

  // The sizes that kernels use most have no loop.
  static void invert(u8* dst, const u8* src, u64 size) {
    if (size == kChunk) {
      invert<kChunk>(dst, src);
    } else if (size == sizeof(u32)) {
      invert<sizeof(u32)>(dst, src);
    } else {
      for (u64 i = 0; i < size; i++) {
        dst[i] = ~src[i];
      }
    }
  }

  History* at_level(u64 chunk, u32 level) const {
    return histories_ + chunks_ * ((1u << level) - 1) + (chunk << level);
  }

  [[gnu::noinline]] void split(u64 chunk, u32 level) {
    const History* coarse = at_level(chunk, levels_[chunk]);
    History* fine = at_level(chunk, level);
    for (u32 i = 0; i < 1u << level; i++) {
      fine[i] = coarse[i >> (level - levels_[chunk])];
    }
    levels_[chunk] = level;
  }

  u64 size_;
  u64 chunks_;
  Mapping mapping_;
  u8* bytes_;
  History* histories_;
  u8* levels_;
};

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_REGION_H_
