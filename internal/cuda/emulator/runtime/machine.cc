// Runs blocks: the order of turns, block barriers and exits.
#include "machine.h"

#include <algorithm>

namespace emulator {
namespace {

constexpr size_t kStackBytes = 512 << 10;
constexpr size_t kGuardBytes = 64 << 10;

u64 volume(Dim3 shape) {
  return u64{shape.x} * shape.y * shape.z;
}

Dim3 coordinates(u64 index, Dim3 shape) {
  return {u32(index % shape.x), u32(index / shape.x % shape.y), u32(index / shape.x / shape.y)};
}

}  // namespace

void Machine::run(const Launch& launch) {
  launch_ = &launch;
  launched_at_ = tick();
  threads_ = volume(launch.block);
  warp_count_ = (threads_ + kWarpSize - 1) / kWarpSize;
  map_shared();
  for (u32 index = 0; index < threads_; index++) {
    lanes_[index].prepare(*this, index);
  }
  const std::string traffic_path = setting("TRAFFIC");
  traffic_ = traffic_path.empty() ? std::nullopt : std::make_optional<Traffic>();
  std::vector<u64> blocks;
  arrange(blocks, volume(launch.grid));
  for (const u64 block : blocks) {
    run_block(block);
  }
  if (traffic_) {
    traffic_->append_to(traffic_path, launch.kernel->name);
  }
}

inline void Machine::settle_traffic() {
  if (traffic_) {
    traffic_->settle();
  }
}

void Machine::map_shared() {
  const Kernel& kernel = *launch_->kernel;
  shared_mapped_.assign(kernel.dynamic_shared_start + launch_->dynamic_shared, false);
  for (const Range* variable = kernel.shared; variable->size != 0; variable++) {
    std::fill_n(shared_mapped_.begin() + variable->start, variable->size, true);
  }
  std::fill(shared_mapped_.begin() + kernel.dynamic_shared_start, shared_mapped_.end(), true);
}

void Machine::run_block(u64 block) {
  block_ = coordinates(block, launch_->grid);
  block_started_at_ = tick();
  barrier_at_ = block_started_at_;
  votes_ = 0;
  shared_.poison(0, shared_mapped_.size());
  for (u32 index = 0; index < warp_count_; index++) {
    const u32 lanes = kFullMask >> (kWarpSize - std::min(kWarpSize, threads_ - index * kWarpSize));
    warps_[index] = {&lanes_[index * kWarpSize], lanes, lanes, 0, 0, {}, false};
  }
  for (u32 index = 0; index < threads_; index++) {
    lanes_[index].start();
  }
  do {
    run_warps();
  } while (release_barrier());
}

void Machine::run_warps() {
  arrange(warp_turns_, warp_count_);
  for (const u64 index : warp_turns_) {
    first_lane_ = random() % kWarpSize;
    if (warps_[index].ready != 0) {
      scheduler_.switch_to(take_ready_lane(warps_[index]).fiber_);
    }
    if (failure_) {
      throw *failure_;
    }
    settle_traffic();
  }
}

// No thread can run at this point. Those that have exited count as having arrived, as on hardware.
bool Machine::release_barrier() {
  const Lane* first = nullptr;
  barrier_threads_ = 0;
  for (u32 index = 0; index < threads_; index++) {
    const Lane& lane = lanes_[index];
    if (lane.warp_->meeting >> lane.laneid & 1) {
      lane.fail_deadlock();
    }
    if (!(lane.warp_->alive >> lane.laneid & 1)) {
      continue;
    }
    first = first == nullptr ? &lane : first;
    if (lane.line_ != first->line_) {
      lane.fail(kLaunchFailed, "divergent barrier: thread %u waits at line %u", first->index_, first->line_);
    }
    barrier_threads_++;
  }
  for (u32 index = 0; index < warp_count_; index++) {
    warps_[index].ready = warps_[index].alive;
  }
  barrier_at_ = tick();
  barrier_votes_ = votes_;
  votes_ = 0;
  return first != nullptr;
}

inline Lane& Machine::take_ready_lane(Warp& warp) {
  u32 lane = __builtin_ctz(warp.ready);
  if (launch_->order == Order::kReversed) {
    lane = kWarpSize - 1 - __builtin_clz(warp.ready);
  } else if (launch_->order == Order::kShuffled && warp.ready >> first_lane_ != 0) {
    lane = first_lane_ + __builtin_ctz(warp.ready >> first_lane_);
  }
  warp.ready &= ~(1u << lane);
  return warp.lanes[lane];
}

void Machine::arrange(std::vector<u64>& turns, u64 count) {
  turns.resize(count);
  for (u64 i = 0; i < count; i++) {
    turns[i] = launch_->order == Order::kReversed ? count - 1 - i : i;
    if (launch_->order == Order::kShuffled) {
      std::swap(turns[i], turns[random() % (i + 1)]);
    }
  }
}

// Every context starts from the same state, so that a failure repeats.
u64 Machine::random() {
  random_state_ = random_state_ * 6364136223846793005ull + 1442695040888963407ull;
  return random_state_ >> 33;
}

u32 Machine::tick() {
  if (now_ == ~0u) {
    throw Error{kNotSupported, "one context has passed 2^32 barriers, which is the emulator's limit"};
  }
  return ++now_;
}

void Lane::prepare(Machine& machine, u32 index) {
  const Launch& launch = *machine.launch_;
  machine_ = &machine;
  index_ = index;
  laneid = index % kWarpSize;
  warpid = index / kWarpSize;
  warp_ = &machine.warps_[warpid];
  tid = coordinates(index, launch.block);
  ntid = launch.block;
  nctaid = launch.grid;
  parameters = launch.parameters.data();
  if (stack_ == nullptr) {
    stack_ = std::make_unique<Mapping>(kStackBytes);
    mprotect(stack_->bytes(), kGuardBytes, PROT_NONE);
  }
}

void Lane::start() {
  ctaid = machine_->block_;
  committed_groups_ = 0;
  local_.assign(machine_->launch_->kernel->local_bytes, 0xff);
  // Stacks that all began at the top of a page would fight for the same few cache sets.
  const size_t stagger = laneid * 2 * 64;
  fiber_.start(stack_->bytes(), kStackBytes - stagger, run, this);
}

void Lane::run(void* argument) {
  Lane& lane = *static_cast<Lane*>(argument);
  Machine& machine = *lane.machine_;
  try {
    machine.launch_->kernel->run(lane);
    lane.exit();
  } catch (const Error& error) {
    machine.failure_ = error;
  }
  if (machine.failure_) {
    lane.fiber_.switch_to(machine.scheduler_);
  }
  lane.suspend();
}

void Lane::exit() {
  commit_copies();
  wait_for_copies(0);
  warp_->alive &= ~(1u << laneid);
  // The others no longer wait for this lane.
  for (u32 waiting = warp_->meeting; waiting != 0; waiting = (waiting & (waiting - 1)) & warp_->meeting) {
    warp_->lanes[__builtin_ctz(waiting)].try_to_finish_meeting();
  }
}

inline void Lane::suspend() {
  fiber_.switch_to(warp_->ready != 0 ? machine_->take_ready_lane(*warp_).fiber_ : machine_->scheduler_);
}

u32 Lane::sync_block(bool vote, u32 line) {
  line_ = line;
  machine_->votes_ += vote;
  suspend();
  data.b32[0] = machine_->barrier_threads_;
  return machine_->barrier_votes_;
}

void Lane::trap(const char* reason, u32 line) {
  line_ = line;
  fail(kLaunchFailed, "%s", reason);
}

void Lane::fail(Status status, const char* pattern, ...) const {
  char message[1024];
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(message, sizeof message, pattern, arguments);
  va_end(arguments);
  throw Error{status,
              format("kernel %s, block (%u, %u, %u), thread %u, PTX line %u: %s",
                     machine_->launch_->kernel->name, ctaid.x, ctaid.y, ctaid.z, index_, line_, message)};
}

}  // namespace emulator
