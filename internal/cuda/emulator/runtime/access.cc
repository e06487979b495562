// Loads, stores, atomics and cp.async, with their checks.
//
// Two accesses to a byte race if one writes and no barrier lies between them: a block barrier, or for two
// lanes of one warp, a warp barrier. Nothing orders the blocks of one launch. Shuffles and mma order
// nothing, as PTX promises nothing of them. Two atomics do not race, nor do two writes of the same value.
#include "machine.h"

namespace emulator {
namespace {

// Names the variable that begins last before the address, which is the one that was most likely meant.
std::string describe_shared(const Launch& launch, u64 address) {
  const Kernel& kernel = *launch.kernel;
  if (address >= kernel.dynamic_shared_start || kernel.shared->size == 0) {
    return format("offset %d of the dynamic part (%u bytes)", s32(address - kernel.dynamic_shared_start),
                  launch.dynamic_shared);
  }
  const Range* variable = kernel.shared;
  while (variable[1].size != 0 && variable[1].start <= address) {
    variable++;
  }
  return format("offset %d of a static variable (%u bytes)", s32(address - variable->start), variable->size);
}

}  // namespace

// Turns a generic address into one within its space.
ALWAYS_INLINE Space Lane::resolve(Space space, u64& address) const {
  if (space != kGeneric) {
    return space;
  }
  const u64 window = address >> 32 << 32;
  if (window != kSharedWindow && window != kLocalWindow && window != kParamWindow) {
    return kGlobal;
  }
  address -= window;
  if (window == kSharedWindow) {
    return kShared;
  }
  return window == kLocalWindow ? kLocal : kParam;
}

ALWAYS_INLINE void Lane::check_alignment(u64 address, u32 size) const {
  if ((address & (size - 1)) != 0) {
    fail(kMisalignedAddress, "misaligned access: %u bytes at address %#llx", size, address);
  }
}

ALWAYS_INLINE Lane::Access Lane::locate(Space space, u64 address, u32 size) const {
  if (space == kShared) {
    const Access access{&machine_->shared_, address, size, address, true};
    const std::vector<u8>& mapped = machine_->shared_mapped_;
    if (address + size > mapped.size() || !mapped[address] || !mapped[address + size - 1]) {
      fail_access(kIllegalAddress, "out of bounds", access);
    }
    return access;
  }
  const Place place = machine_->memory_.find(address, size);
  const Access access{place.region, place.offset, size, address, false};
  if (place.region == nullptr) {
    fail_access(kIllegalAddress, "out of bounds", access);
  }
  return access;
}

u8* Lane::locate_local(u64 address, u32 size) {
  if (address >= local_.size() || size > local_.size() - address) {
    fail(kIllegalAddress, "out of bounds in local memory: %u bytes at offset %lld of %zu", size, address,
         local_.size());
  }
  return &local_[address];
}

void Lane::load_read_only(const u8* bytes, u64 limit, u64 address, u32 size) {
  if (address >= limit || size > limit - address) {
    fail(kIllegalAddress, "out of bounds in parameters or constants: %u bytes at offset %lld of %llu", size,
         address, limit);
  }
  memcpy(&data, bytes + address, size);
}

ALWAYS_INLINE Stamp Lane::stamp(Manner manner) const {
  return {machine_->now_, line_, index_, kOneThread, manner};
}

// Reports whether the earlier access is certain to be over before this thread's next one.
ALWAYS_INLINE bool Lane::follows(const Access& access, Stamp earlier) const {
  if (earlier.time < machine_->block_started_at_) {
    return access.shared || earlier.time < machine_->launched_at_;
  }
  if (earlier.scope == kManyBlocks) {
    return false;
  }
  if (earlier.time < machine_->barrier_at_ || (earlier.scope == kOneThread && earlier.thread == index_)) {
    return true;
  }
  if (earlier.scope == kOneBlock || earlier.thread / kWarpSize != warpid) {
    return false;
  }
  return earlier.time < warp_->synced_at || earlier.time < synced_with_[earlier.thread % kWarpSize];
}

// Returns a stamp that stands for both the earlier access and this thread's.
ALWAYS_INLINE Stamp Lane::joined(const Access& access, Stamp earlier, Manner manner) const {
  Stamp both = stamp(manner);
  if (follows(access, earlier)) {
    return both;
  }
  if (earlier.time < machine_->block_started_at_ || earlier.scope == kManyBlocks) {
    both.scope = kManyBlocks;
  } else if (earlier.scope == kOneBlock || earlier.thread / kWarpSize != warpid) {
    both.scope = kOneBlock;
  } else {
    both.scope = kOneWarp;
  }
  return both;
}

ALWAYS_INLINE void Lane::check_readable(const Access& access, Stamp write, Manner manner) const {
  if (write.time < (access.shared ? machine_->block_started_at_ : kHostTime)) {
    const Launch& launch = *machine_->launch_;
    if (!(access.shared ? launch.allow_uninitialised_shared : launch.allow_uninitialised_global)) {
      fail_access(kLaunchFailed, "uninitialised read", access);
    }
    return;
  }
  const bool both_atomic = manner == kAtomic && write.manner == kAtomic;
  if (write.manner == kInFlight || !(both_atomic || follows(access, write))) {
    fail_race(access, "read", write, "write");
  }
}

ALWAYS_INLINE void Lane::check_writable(const Access& access, const void* src) const {
  const Histories histories = access.region->histories(access.offset, access.size);
  for (const History& history : histories) {
    if (!follows(access, history.read)) {
      fail_race(access, "write", history.read, "read");
    }
    if (history.write.manner != kInFlight && follows(access, history.write)) {
      continue;
    }
    const u32 size = access.size / histories.count;
    const u32 start = (&history - histories.first) * size;
    u8 old[Region::kChunk];
    access.region->read(old, access.offset + start, size);
    if (history.write.manner != kPlain || memcmp(old, static_cast<const u8*>(src) + start, size) != 0) {
      fail_race(access, "write", history.write, "write");
    }
  }
}

ALWAYS_INLINE void Lane::note_traffic(Traffic::Kind kind, u64 address, u32 size) const {
  if (__builtin_expect(machine_->traffic_.has_value(), false)) {
    machine_->traffic_->note(kind, line_, laneid, address, size);
  }
}

ALWAYS_INLINE void Lane::note_read(const Access& access) const {
  note_traffic(access.shared ? Traffic::kSharedRead : Traffic::kGlobalRead, access.address, access.size);
}

ALWAYS_INLINE void Lane::note_write(const Access& access) const {
  note_traffic(access.shared ? Traffic::kSharedWrite : Traffic::kGlobalWrite, access.address, access.size);
}

ALWAYS_INLINE void Lane::read(void* dst, const Access& access) {
  for (History& history : access.region->histories(access.offset, access.size)) {
    check_readable(access, history.write, kPlain);
    history.read = joined(access, history.read, kPlain);
  }
  access.region->read(dst, access.offset, access.size);
}

void Lane::load(Space space, u64 address, u32 size, u32 line) {
  line_ = line;
  check_alignment(address, size);
  space = resolve(space, address);
  const Launch& launch = *machine_->launch_;
  if (space == kLocal) {
    memcpy(&data, locate_local(address, size), size);
  } else if (space == kParam) {
    load_read_only(parameters, launch.parameters.size(), address, size);
  } else if (address >> 32 << 32 == kConstantWindow) {
    load_read_only(launch.module->constants, launch.module->constant_bytes, address - kConstantWindow, size);
  } else {
    const Access access = locate(space, address, size);
    note_read(access);
    read(&data, access);
  }
}

void Lane::store(Space space, u64 address, u32 size, u32 line) {
  line_ = line;
  check_alignment(address, size);
  space = resolve(space, address);
  if (space == kLocal) {
    memcpy(locate_local(address, size), &data, size);
    return;
  }
  const Access access = locate(space, address, size);
  note_write(access);
  check_writable(access, &data);
  access.region->record_write(access.offset, size, stamp(kPlain));
  access.region->write(access.offset, &data, size);
}

void Lane::begin_atomic(Space space, u64 address, u32 size, u32 line) {
  line_ = line;
  check_alignment(address, size);
  space = resolve(space, address);
  const Access access = locate(space, address, size);
  note_write(access);
  for (History& history : access.region->histories(access.offset, size)) {
    check_readable(access, history.write, kAtomic);
    if (!follows(access, history.read)) {
      fail_race(access, "atomic", history.read, "read");
    }
    history.write = joined(access, history.write, kAtomic);
  }
  access.region->read(&data, access.offset, size);
}

void Lane::end_atomic(Space space, u64 address, u32 size) {
  space = resolve(space, address);
  const Access access = locate(space, address, size);
  access.region->write(access.offset, &data, size);
}

// The copy may land at any time until its wait, so its bytes can be neither read nor written meanwhile.
void Lane::copy_async(u32 shared, u64 global, u32 size, u32 source_size, u32 line) {
  line_ = line;
  if (source_size > size) {
    fail(kLaunchFailed, "cp.async of %u bytes with a source size of %u", size, source_size);
  }
  Copy copy{{}, shared, size, line, committed_groups_};
  if (source_size != 0) {
    check_alignment(global, size);
  }
  Region::for_each_piece(global, source_size, [&](u64 address, u32 piece) {
    read(copy.bytes + (address - global), locate(kGlobal, address, piece));
  });
  check_alignment(shared, size);
  const Access access = locate(kShared, shared, size);
  note_traffic(Traffic::kGlobalRead, global, source_size);
  note_write(access);
  check_writable(access, copy.bytes);
  access.region->record_write(shared, size, stamp(kInFlight));
  copies_.push_back(copy);
}

void Lane::commit_copies() {
  committed_groups_++;
}

void Lane::wait_for_copies(u32 groups_left) {
  auto copy = copies_.begin();
  for (; copy != copies_.end() && copy->group + groups_left < committed_groups_; ++copy) {
    line_ = copy->line;
    machine_->shared_.record_write(copy->address, copy->size, stamp(kPlain));
    machine_->shared_.write(copy->address, copy->bytes, copy->size);
  }
  copies_.erase(copies_.begin(), copy);
}

void Lane::fail_access(Status status, const char* problem, Access access, const char* detail) const {
  const std::string where = access.shared ? describe_shared(*machine_->launch_, access.address)
                                          : machine_->memory_.describe(access.address);
  fail(status, "%s in %s memory: %u bytes at %s%s", problem, access.shared ? "shared" : "global", access.size,
       where.c_str(), detail);
}

void Lane::fail_race(Access access, const char* action, Stamp other, const char* other_action) const {
  const u32 thread = other.thread;
  const u32 line = other.line;
  std::string detail;
  if (other.manner == kInFlight) {
    detail =
        format("; this %s comes before the wait for thread %u's cp.async at line %u", action, thread, line);
  } else if (other.time < machine_->block_started_at_ || other.scope == kManyBlocks) {
    detail = format("; this %s is not ordered with another block's %s (last seen at line %u)", action,
                    other_action, line);
  } else {
    detail = format("; no barrier separates this %s from the %s by thread %u%s at line %u", action,
                    other_action, thread, other.scope == kOneThread ? "" : " and others", line);
  }
  fail_access(kLaunchFailed, "race", access, detail.c_str());
}

}  // namespace emulator
