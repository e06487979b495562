#include "traffic.h"

#include <algorithm>

#include "settings.h"

namespace emulator {
namespace {

constexpr u32 kBanks = 32;
constexpr u32 kBankBytes = 4;
constexpr u32 kSectorBytes = 32;
constexpr const char* kKindNames[] = {"shared-read", "shared-write", "global-read", "global-write"};

}  // namespace

void Traffic::note(Kind kind, u32 line, u32 lane, u64 address, u32 size) {
  Site& site = sites_[{line, kind}];
  if (site.pending.empty()) {
    site.kind = kind;
    unsettled_.push_back(&site);
  }
  const u32 turn = site.turns[lane]++;
  if (turn == site.pending.size()) {
    site.pending.emplace_back();
  }
  site.pending[turn].lanes[lane] = {address, size};
}

void Traffic::settle() {
  for (Site* site : unsettled_) {
    for (Request& request : site->pending) {
      count(*site, request);
    }
    site->pending.clear();
    std::fill_n(site->turns, kLanes, 0);
  }
  unsettled_.clear();
}

// A bank serves one word in each wavefront, to all the lanes that want it. The accesses are aligned and of
// one size, so two that share any bank share their first.
u32 Traffic::wavefronts(const Span* first, u32 count) {
  u32 words_in_bank[kBanks] = {};
  for (const Span* span = first; span != first + count; span++) {
    const u64 word = span->address / kBankBytes;
    const auto same_word = [&](Span other) { return other.size != 0 && other.address / kBankBytes == word; };
    if (span->size != 0 && std::none_of(first, span, same_word)) {
      words_in_bank[word % kBanks]++;
    }
  }
  return *std::max_element(words_in_bank, words_in_bank + kBanks);
}

// Accesses of 8 bytes are served by half warps and those of 16 by quarters, as are the rows of ldmatrix.
void Traffic::count_wavefronts(Site& site, const Request& request) {
  u32 size = kBankBytes;
  for (const Span& span : request.lanes) {
    size = std::max(size, span.size);
  }
  const u32 phase_lanes = kBanks * kBankBytes / size;
  for (u32 lane = 0; lane < kLanes; lane += phase_lanes) {
    const u32 needed = wavefronts(request.lanes + lane, phase_lanes);
    site.cost += needed;
    site.ideal += needed != 0;
  }
}

void Traffic::count(Site& site, Request& request) {
  const bool shared = site.kind == kSharedRead || site.kind == kSharedWrite;
  if (shared) {
    count_wavefronts(site, request);
  }
  std::sort(request.lanes, request.lanes + kLanes, [](Span a, Span b) { return a.address < b.address; });
  u64 bytes = 0;
  u64 sectors = 0;
  u64 covered = 0;  // the end of the bytes so far
  for (const Span& span : request.lanes) {
    const u64 end = span.address + span.size;
    if (span.size == 0 || end <= covered) {
      continue;
    }
    // An aligned access lies within one sector.
    sectors += bytes == 0 || span.address / kSectorBytes != (covered - 1) / kSectorBytes;
    bytes += end - std::max(covered, span.address);
    covered = end;
  }
  site.requests += bytes != 0;
  site.bytes += bytes;
  if (!shared) {
    site.cost += sectors;
    site.ideal += (bytes + kSectorBytes - 1) / kSectorBytes;
  }
}

void Traffic::append_to(const std::string& path, const char* kernel) const {
  std::string rows;
  for (const auto& [key, site] : sites_) {
    rows += format("%s %u %s %llu %llu %llu %llu\n", kernel, key.first, kKindNames[site.kind], site.requests,
                   site.cost, site.ideal, site.bytes);
  }
  append_to_file("TRAFFIC", path, rows);
}

}  // namespace emulator
