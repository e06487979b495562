// Correct kernels, for the tests of values, of the driver and of the order of turns.
#include <stdint.h>

struct Params {
  uint32_t* out;
  const uint32_t* in;
  int count;
};

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr unsigned kAllLanes = 0xffffffff;

extern "C" __global__ __launch_bounds__(128) void increment(Params p) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < p.count) {
    p.out[i] = p.in[i] + 1;
  }
}

// out[0] counts the threads, and each one then records its number in the slot of its turn.
KERNEL take_turns(Params p) {
  p.out[1 + atomicAdd(p.out, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}

KERNEL coordinates(Params p) {
  const int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  p.out[block * blockDim.x + threadIdx.x] =
      blockIdx.z * 1000 + blockIdx.y * 100 + blockIdx.x * 10 + threadIdx.x;
}

__constant__ uint32_t primes[4] = {2, 3, 5, 7};

// One block. Thread t puts its result number i in out[i * blockDim.x + t]. The last `count` threads leave
// early.
KERNEL collectives(Params p) {
  if (threadIdx.x >= blockDim.x - p.count) {
    return;
  }
  const uint32_t value = p.in[threadIdx.x];
  const uint32_t results[] = {
      __shfl_xor_sync(kAllLanes, value, 5),
      __shfl_up_sync(kAllLanes, value, 3, 8),
      __shfl_down_sync(kAllLanes, value, 3, 8),
      __shfl_sync(kAllLanes, value, 10, 8),
      __ballot_sync(kAllLanes, value % 3 == 0),
      uint32_t(__any_sync(kAllLanes, value == 40)),
      uint32_t(__all_sync(kAllLanes, value != 40)),
      __match_any_sync(kAllLanes, value / 4),
      __reduce_add_sync(0xffu << (threadIdx.x & 24), value),
      uint32_t(__syncthreads_count(value % 2)),
      uint32_t(__syncthreads_and(value < 56)),
      uint32_t(__syncthreads_or(value == 40)),
      primes[value % 4],
  };
  for (int i = 0; i < sizeof results / sizeof results[0]; i++) {
    p.out[i * blockDim.x + threadIdx.x] = results[i];
  }
}

// One warp. `in` holds A, 16×16, and then B, 16×8, both row-major in bf16. out gets 1 + 2·A·B in fp32.
KERNEL multiply(Params p) {
  __shared__ __align__(16) uint32_t tiles[(16 * 16 + 16 * 8) / 2];
  const int lane = threadIdx.x;
  for (int i = lane; i < sizeof tiles / sizeof tiles[0]; i += 32) {
    tiles[i] = p.in[i];
  }
  __syncwarp();
  const uint32_t a_row = __cvta_generic_to_shared(&tiles[lane % 16 * 8 + lane / 16 * 4]);
  const uint32_t b_row = __cvta_generic_to_shared(&tiles[16 * 8 + lane % 16 * 4]);
  uint32_t a[4], b[2];
  float d[4] = {1, 1, 1, 1};
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
               : "r"(a_row)
               : "memory");
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(b[0]), "=r"(b[1])
               : "r"(b_row)
               : "memory");
  // The second needs the first one's result, so the emulator may not run them together.
#pragma unroll
  for (int repeat = 0; repeat < 2; repeat++) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
  for (int i = 0; i < 4; i++) {
    p.out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = __float_as_uint(d[i]);
  }
}
