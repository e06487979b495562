// The processor. It runs one block at a time, with a fiber for each thread. A warp runs ahead until the
// whole of it waits at a block barrier, and a lane until it needs other lanes.
//
// machine.cc schedules, access.cc checks memory accesses, and warp.cc holds the warp-wide instructions.
#ifndef LOCKSTEP_EMULATOR_MACHINE_H_
#define LOCKSTEP_EMULATOR_MACHINE_H_

#include <memory>
#include <optional>
#include <vector>

#include "fiber.h"
#include "memory.h"
#include "settings.h"
#include "traffic.h"

// For the checks that every access passes through.
#define ALWAYS_INLINE [[gnu::always_inline]] inline

namespace emulator {

constexpr u32 kWarpSize = 32;
constexpr u32 kFullMask = ~0u;
constexpr u32 kMaxThreads = 1024;

struct Launch {
  const Module* module;
  const Kernel* kernel;
  Dim3 grid, block;
  u32 dynamic_shared;
  std::vector<u8> parameters;
  Order order;
  bool allow_uninitialised_shared, allow_uninitialised_global;
};

class Machine;
class Lane;
struct Warp;

// A warp-wide instruction, which the last lane to arrive carries out for all of them.
struct Meeting {
  void (*finish)(Warp& warp, u32 lanes);
  u32 mask;
  u32 site;  // the line, if all lanes must be at the very same instruction, or else 0

  bool operator==(const Meeting& other) const {
    return finish == other.finish && mask == other.mask && site == other.site;
  }
};

struct Warp {
  Lane* lanes;
  u32 alive;    // lanes that have not exited
  u32 ready;    // of those, the ones that can run, apart from the one that is running
  u32 meeting;  // and the ones that wait at a warp-wide instruction
  u32 synced_at;
  Meeting first_meeting;  // of the lanes that wait
  bool one_meeting;       // whether they all wait for that one
};

class Lane final : public Thread {
 public:
  void load(Space space, u64 address, u32 size, u32 line) override;
  void store(Space space, u64 address, u32 size, u32 line) override;
  void begin_atomic(Space space, u64 address, u32 size, u32 line) override;
  void end_atomic(Space space, u64 address, u32 size) override;
  void copy_async(u32 shared, u64 global, u32 size, u32 source_size, u32 line) override;
  void commit_copies() override;
  void wait_for_copies(u32 groups_left) override;
  u32 sync_block(bool vote, u32 line) override;
  void sync_warp(u32 mask, u32 line) override;
  u32 shuffle(Shuffle mode, u32 value, u32 lane, u32 bounds, u32 mask, u32 line) override;
  u32 gather(u32 value, u32 mask, u32 line) override;
  void load_matrices(Space space, u64 address, u32 count, bool transposed, u32 line) override;
  void multiply(u32 count, u32 line) override;
  [[noreturn]] void trap(const char* reason, u32 line) override;

 private:
  friend class Machine;

  // An access to shared or global memory that is within bounds.
  struct Access {
    Region* region;
    u64 offset;
    u32 size;
    u64 address;
    bool shared;
  };

  // A cp.async that was issued and not yet waited for.
  struct Copy {
    u8 bytes[Region::kChunk];
    u32 address, size, line, group;
  };

  // machine.cc
  static void run(void* lane);
  void prepare(Machine& machine, u32 index);
  void start();
  void suspend();
  void exit();
  [[noreturn, gnu::cold, gnu::format(printf, 3, 4)]] void fail(Status status, const char* pattern, ...) const;

  // access.cc
  Space resolve(Space space, u64& address) const;
  void check_alignment(u64 address, u32 size) const;
  Access locate(Space space, u64 address, u32 size) const;
  u8* locate_local(u64 address, u32 size);
  void load_read_only(const u8* bytes, u64 limit, u64 address, u32 size);
  void note_traffic(Traffic::Kind kind, u64 address, u32 size) const;
  void note_read(const Access& access) const;
  void note_write(const Access& access) const;
  void read(void* dst, const Access& access);
  void check_readable(const Access& access, Stamp write, Manner manner) const;
  void check_writable(const Access& access, const void* src) const;
  Stamp stamp(Manner manner) const;
  bool follows(const Access& access, Stamp earlier) const;
  Stamp joined(const Access& access, Stamp earlier, Manner manner) const;
  [[noreturn, gnu::cold]] void fail_access(Status status, const char* problem, Access access,
                                           const char* detail = "") const;
  [[noreturn, gnu::cold]] void fail_race(Access access, const char* action, Stamp other,
                                         const char* other_action) const;

  // warp.cc
  void meet(Meeting meeting, u32 line);
  bool try_to_finish_meeting();
  u32 absent_lanes() const;
  [[noreturn, gnu::cold]] void fail_deadlock() const;
  void require_whole_warp(u32 lanes) const;
  static void finish_sync(Warp& warp, u32 lanes);
  static void finish_shuffle(Warp& warp, u32 lanes);
  static void finish_gather(Warp& warp, u32 lanes);
  template <bool kTransposed>
  static void finish_load_matrices(Warp& warp, u32 lanes);
  static void finish_multiply(Warp& warp, u32 lanes);

  Machine* machine_;
  Warp* warp_;
  u32 index_;  // in the block
  u32 line_;   // of the instruction that is running or waiting
  u32 count_;  // of that instruction's matrices
  Meeting meeting_;
  Fiber fiber_;
  u32 committed_groups_;
  std::vector<Copy> copies_;
  std::vector<u8> local_;
  std::unique_ptr<Mapping> stack_;
  u32 synced_with_[kWarpSize] = {};  // the time of the last partial warp barrier with each lane
};

class Machine {
 public:
  explicit Machine(const Memory& memory) : memory_(memory) {}

  // Throws the first failed check.
  void run(const Launch& launch);

 private:
  friend class Lane;

  // Well above the 99 KB that a block may have, for the gaps between variables.
  static constexpr u32 kSharedAddresses = 1 << 20;

  void map_shared();
  void run_block(u64 block);
  void run_warps();
  bool release_barrier();
  void settle_traffic();
  Lane& take_ready_lane(Warp& warp);
  void arrange(std::vector<u64>& turns, u64 count);
  u64 random();
  u32 tick();

  const Memory& memory_;
  Region shared_{kSharedAddresses};
  std::vector<u8> shared_mapped_;  // by byte
  std::vector<Lane> lanes_{kMaxThreads};
  Warp warps_[kMaxThreads / kWarpSize];
  Fiber scheduler_;

  const Launch* launch_ = nullptr;
  u32 threads_ = 0;
  u32 warp_count_ = 0;
  Dim3 block_{};
  std::vector<u64> warp_turns_;
  u32 first_lane_ = 0;  // in shuffled order
  u64 random_state_ = 0;
  std::optional<Error> failure_;
  std::optional<Traffic> traffic_;  // of this launch, if it is counted

  u32 now_ = kHostTime;
  u32 launched_at_ = 0;
  u32 block_started_at_ = 0;
  u32 barrier_at_ = 0;

  u32 votes_ = 0;
  u32 barrier_votes_ = 0;
  u32 barrier_threads_ = 0;
};

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_MACHINE_H_
