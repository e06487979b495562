#include "memory.h"

namespace emulator {

u64 Memory::allocate(u64 size) {
  if (size == 0) {
    throw Error{kInvalidValue, "an allocation of 0 bytes"};
  }
  if (size > available()) {
    throw Error{kOutOfMemory, format("%llu bytes are free", available())};
  }
  regions_.push_back(std::make_unique<Region>(size));
  used_ += size;
  return start_of(regions_.size() - 1);
}

void Memory::release(u64 address) {
  const Place place = find(address, 1);
  if (place.region == nullptr || place.offset != 0) {
    throw Error{kInvalidValue, "freeing " + describe(address)};
  }
  used_ -= place.region->size();
  regions_[address >> kSlotBits].reset();
}

void Memory::upload(u64 dst, const void* src, u64 size) {
  const Place place = find_copied(dst, size);
  Region::for_each_piece(place.offset, size, [&](u64 offset, u32 piece) {
    place.region->write(offset, static_cast<const u8*>(src) + (offset - place.offset), piece);
    place.region->record_write(offset, piece, Stamp{kHostTime, 0, 0, kOneThread, kPlain});
  });
}

void Memory::download(void* dst, u64 src, u64 size) const {
  const Place place = find_copied(src, size);
  place.region->read(dst, place.offset, size);
}

Place Memory::find_copied(u64 address, u64 size) const {
  const Place place = find(address, size);
  if (place.region == nullptr) {
    throw Error{kInvalidValue,
                format("copy out of bounds: %llu bytes at %s", size, describe(address).c_str())};
  }
  return place;
}

std::string Memory::describe(u64 address) const {
  const u64 slot = address >> kSlotBits;
  if (slot == 0 || slot >= regions_.size()) {
    return format("address %#llx, which is in no allocation", address);
  }
  const s64 offset = address - start_of(slot);
  if (regions_[slot] == nullptr) {
    return format("offset %lld of allocation %llu, which was freed", offset, slot);
  }
  return format("offset %lld of allocation %llu (%llu bytes)", offset, slot, regions_[slot]->size());
}

}  // namespace emulator
