// The tensor cores' peak with mma.sync: sums that do not wait for each other, and no memory.
#include "tile.cuh"

// Each round adds 16 to every sum. The assembler would drop sums that cannot be stored, and could merge
// those that start equal.
KERNEL(kThreads, kSpinBlocks) spin(SpinParams p) {
  uint32_t ones = pack(1.0f, 1.0f);
  FragmentA a = {{ones, ones, ones, ones}};
  FragmentB b = {{ones, ones}};
  Sums sums[kSpinSums] = {};
#pragma unroll
  for (int i = 0; i < kSpinSums; i++) {
    sums[i][0] = i;
  }
#pragma unroll 4
  for (int64_t round = 0; round < p.rounds; round++) {
#pragma unroll
    for (int i = 0; i < kSpinSums; i++) {
      mma(sums[i], a, b);
    }
  }
  if (p.totals == nullptr) {
    return;
  }
  float total = 0.0f;
#pragma unroll
  for (int i = 0; i < kSpinSums; i++) {
    total += sums[i][0] - i + sums[i][1] + sums[i][2] + sums[i][3];
  }
  p.totals[thread_index()] = total;
}
