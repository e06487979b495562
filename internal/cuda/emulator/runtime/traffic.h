// Counts what a launch asks of shared and global memory.
//
// Hardware serves a warp's lanes together, but here they run one by one. The nth access that each lane
// makes at one instruction, since the whole warp last met, is taken to be one request.
#ifndef LOCKSTEP_EMULATOR_TRAFFIC_H_
#define LOCKSTEP_EMULATOR_TRAFFIC_H_

#include <map>
#include <string>
#include <vector>

#include "thread.h"

namespace emulator {

class Traffic {
 public:
  enum Kind { kSharedRead, kSharedWrite, kGlobalRead, kGlobalWrite };

  // Notes an access by a lane of the warp that is running. A size of 0 keeps the lane's place in its turn.
  [[gnu::noinline]] void note(Kind kind, u32 line, u32 lane, u64 address, u32 size);
  // Counts the running warp's requests, once no lane can add to them.
  void settle();
  // Appends a row for each instruction: kernel, line, kind, requests, cost, ideal cost and bytes.
  void append_to(const std::string& path, const char* kernel) const;

 private:
  static constexpr u32 kLanes = 32;

  struct Span {
    u64 address;
    u32 size;
  };

  struct Request {
    Span lanes[kLanes];
  };

  struct Site {
    Kind kind;
    std::vector<Request> pending;
    u32 turns[kLanes];  // how many of the pending requests each lane has joined
    u64 requests, cost, ideal, bytes;
  };

  static u32 wavefronts(const Span* first, u32 count);
  static void count_wavefronts(Site& site, const Request& request);
  static void count(Site& site, Request& request);

  std::map<std::pair<u32, Kind>, Site> sites_;  // by line
  std::vector<Site*> unsettled_;
};

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_TRAFFIC_H_
