// What translated kernels and the stand-in driver know of each other. This header and arithmetic.h are
// compiled with every module, so they include no library header.
#ifndef LOCKSTEP_EMULATOR_THREAD_H_
#define LOCKSTEP_EMULATOR_THREAD_H_

namespace emulator {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long long;
using f32 = float;
using f64 = double;

enum Space { kGeneric, kGlobal, kShared, kLocal, kParam };

// A generic address is the start of a 4 GiB window plus the address within that window's space.
constexpr u64 kSharedWindow = 1ull << 32;
constexpr u64 kLocalWindow = 2ull << 32;
constexpr u64 kParamWindow = 3ull << 32;
constexpr u64 kConstantWindow = 4ull << 32;

enum Shuffle { kShuffleUp, kShuffleDown, kShuffleButterfly, kShuffleIndex };

struct Dim3 {
  u32 x, y, z;
};

// An mma.m16n8k16 on bf16 takes 4 registers of A, 2 of B and 4 of C, which become D.
constexpr u32 kMultiplyRegisters = 10;
constexpr u32 kMaxMultiplies = 8;

// The registers that an instruction passes to the emulator, and then those that it gets back.
union Operands {
  u8 b8[16];
  u16 b16[8];
  u32 b32[kMultiplyRegisters * kMaxMultiplies];
  u64 b64[2];
};

// One CUDA thread. `line` is the instruction's line in the PTX. A call that fails a check does not return.
class Thread {
 public:
  const u8* parameters;
  Dim3 tid, ntid, ctaid, nctaid;
  u32 values[32];
  u32 laneid, warpid;
  Operands data;

  // These move `size` bytes between memory and data.
  virtual void load(Space space, u64 address, u32 size, u32 line) = 0;
  virtual void store(Space space, u64 address, u32 size, u32 line) = 0;
  // Loads into data, and returns with no other thread having run until end_atomic has stored data.
  virtual void begin_atomic(Space space, u64 address, u32 size, u32 line) = 0;
  virtual void end_atomic(Space space, u64 address, u32 size) = 0;

  virtual void copy_async(u32 shared, u64 global, u32 size, u32 source_size, u32 line) = 0;
  virtual void commit_copies() = 0;
  virtual void wait_for_copies(u32 groups_left) = 0;

  // Returns the number of the block's threads that passed true, and leaves in data those that took part.
  virtual u32 sync_block(bool vote, u32 line) = 0;
  virtual void sync_warp(u32 mask, u32 line) = 0;
  // Returns the source lane's value, and leaves in data whether that lane was in range.
  virtual u32 shuffle(Shuffle mode, u32 value, u32 lane, u32 bounds, u32 mask, u32 line) = 0;
  // Returns the lanes that took part, and leaves their values in `values`.
  virtual u32 gather(u32 value, u32 mask, u32 line) = 0;

  // Leaves a register of each matrix in data.
  virtual void load_matrices(Space space, u64 address, u32 count, bool transposed, u32 line) = 0;
  // Runs `count` independent mma instructions, whose registers lie one after another in data.
  virtual void multiply(u32 count, u32 line) = 0;

  [[noreturn]] virtual void trap(const char* reason, u32 line) = 0;

 protected:
  ~Thread() = default;
};

struct Range {
  u32 start, size;
};

struct Kernel {
  const char* name;
  void (*run)(Thread&);
  u32 parameter_bytes;
  const Range* shared;  // the static variables, with gaps between them; ends with an empty range
  u32 dynamic_shared_start;
  u32 local_bytes;
  u32 max_threads;      // from __launch_bounds__, or 0
  Dim3 required_block;  // or zeros
};

// A translated module exports one of these as emulator_module.
struct Module {
  const Kernel* kernels;  // ends with a null name
  const u8* constants;
  u32 constant_bytes;
};

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_THREAD_H_
