// The arithmetic peak: multiply-adds on registers alone.
#pragma once

#include "rows.h"

#define SPIN_CHAINS (2 * MATMUL_ROWS)  // independent sums, as many as a tile of the matmul has
#define SPIN_TASKS 8                   // per thread, so that a thread that starts late delays little

// The sums start apart and end in memory, and the factor is unknown, so the compiler must keep every step.
static void spin_task(const void* argument, long index, void* scratch) {
  const struct spin_call* call = argument;
  vec factor = splat(call->factor);
  vec sums[SPIN_CHAINS];
  UNROLLED for (int i = 0; i < SPIN_CHAINS; i++) {
    sums[i] = splat(i);
  }
  for (long round = call->rounds; round > 0; round--) {
    UNROLLED for (int i = 0; i < SPIN_CHAINS; i++) {
      sums[i] = fused(sums[i], factor, factor);
    }
  }
  UNROLLED for (int i = 0; i < SPIN_CHAINS; i++) {
    store((float*)scratch + i * LANES, sums[i]);
  }
}

static void spin(struct pool* pool, const void* argument) {
  cpu_pool_run(pool, spin_task, argument, SPIN_TASKS * cpu_pool_threads(pool));
}
