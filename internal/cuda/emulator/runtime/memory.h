// Global memory.
#ifndef LOCKSTEP_EMULATOR_MEMORY_H_
#define LOCKSTEP_EMULATOR_MEMORY_H_

#include <memory>
#include <vector>

#include "region.h"

namespace emulator {

// A place in a region. The region is null for an address that is out of bounds.
struct Place {
  Region* region;
  u64 offset;
};

// Each allocation lies in the middle of its own 64 GiB of addresses, which are never used again. A stray
// or stale pointer therefore cannot land in another allocation.
class Memory {
 public:
  static constexpr u64 kCapacity = 4ull << 30;

  u64 available() const { return kCapacity - used_; }
  u64 allocate(u64 size);
  void release(u64 address);
  void upload(u64 dst, const void* src, u64 size);
  void download(void* dst, u64 src, u64 size) const;

  Place find(u64 address, u64 size) const {
    const u64 slot = address >> kSlotBits;
    Region* region = slot < regions_.size() ? regions_[slot].get() : nullptr;
    const u64 offset = address - start_of(slot);
    if (region == nullptr || offset > region->size() || size > region->size() - offset) {
      return {nullptr, 0};
    }
    return {region, offset};
  }

  // Like find, for a copy to or from the host; throws if the range is out of bounds.
  Place find_copied(u64 address, u64 size) const;
  std::string describe(u64 address) const;

 private:
  static constexpr u32 kSlotBits = 36;

  // Aligned to 256 bytes and no more, which is all that the real driver promises.
  static u64 start_of(u64 slot) { return (slot << kSlotBits) + (1ull << (kSlotBits - 1)) + 256; }

  // Slot 0 holds null and the windows of the other spaces.
  std::vector<std::unique_ptr<Region>> regions_{1};
  u64 used_ = 0;
};

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_MEMORY_H_
