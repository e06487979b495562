// Kernels with one planted fault each, which Params::fault turns on. With it off, each is its own clean twin.
// They run as 2 blocks of 64 threads. `in` holds 0 to 127, and `out` has 128 words that were never written.
#include <stdint.h>

struct Params {
  uint32_t* out;
  const uint32_t* in;
  int fault;
};

#define KERNEL extern "C" __global__ __launch_bounds__(kThreads) void
#define INLINE __device__ __forceinline__

constexpr int kThreads = 64;

INLINE int global_index() {
  return blockIdx.x * kThreads + threadIdx.x;
}

// A thread of the other warp.
INLINE int opposite() {
  return kThreads - 1 - threadIdx.x;
}

INLINE void sync_unless(bool fault) {
  if (!fault) {
    __syncthreads();
  }
}

INLINE uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

INLINE void copy_async(uint32_t* dst, const uint32_t* src, int source_bytes = 4) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(dst)), "l"(src),
               "r"(source_bytes)
               : "memory");
}

INLINE void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kGroupsLeft>
INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsLeft) : "memory");
}

INLINE uint32_t load_matrix(const void* row) {
  uint32_t pair;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];"
               : "=r"(pair)
               : "r"(shared_address(row))
               : "memory");
  return pair;
}

KERNEL store_past_the_end(Params p) {
  p.out[global_index() + p.fault] = 1;
}

KERNEL load_before_the_start(Params p) {
  p.out[global_index()] = p.in[global_index() - p.fault];
}

KERNEL copy_past_the_end(Params p) {
  __shared__ uint32_t tile[kThreads];
  const int next = global_index() + 1;
  copy_async(&tile[threadIdx.x], &p.in[next], next < 2 * kThreads || p.fault ? 4 : 0);
  commit_copies();
  wait_for_copies<0>();
  p.out[global_index()] = tile[threadIdx.x];
}

KERNEL static_shared_overrun(Params p) {
  __shared__ uint32_t first[kThreads];
  __shared__ uint32_t second[kThreads];
  first[threadIdx.x + p.fault] = 1;
  second[threadIdx.x] = 2;
  __syncthreads();
  p.out[global_index()] = first[opposite()] + second[opposite()];
}

KERNEL dynamic_shared_overrun(Params p) {
  extern __shared__ uint32_t dynamic[];
  dynamic[threadIdx.x + p.fault] = 1;
}

KERNEL generic_shared_overrun(Params p) {
  __shared__ uint32_t tile[kThreads];
  uint32_t* hidden = tile;
  asm volatile("" : "+l"(hidden));  // or the compiler would know the space
  hidden[threadIdx.x + p.fault] = 1;
}

KERNEL local_overrun(Params p) {
  volatile uint32_t local[8] = {};
  p.out[global_index()] = local[threadIdx.x % 8 + p.fault];
}

KERNEL misaligned_load(Params p) {
  const uint4 vector = *reinterpret_cast<const uint4*>(p.in + 2 * p.fault);
  p.out[global_index()] = vector.x + vector.y + vector.z + vector.w;
}

KERNEL misaligned_matrix(Params p) {
  __shared__ __align__(16) uint32_t tile[kThreads];
  tile[threadIdx.x] = 1;
  __syncthreads();
  p.out[global_index()] = load_matrix(&tile[threadIdx.x % 8 * 4 + 2 * p.fault]);
}

KERNEL no_barrier_before_reading(Params p) {
  __shared__ volatile uint32_t tile[kThreads];
  tile[threadIdx.x] = 0;
  __syncthreads();
  tile[threadIdx.x] = 1;
  sync_unless(p.fault);
  p.out[global_index()] = tile[opposite()];
}

KERNEL no_barrier_before_reuse(Params p) {
  __shared__ volatile uint32_t tile[kThreads];
  tile[threadIdx.x] = 1;
  __syncthreads();
  p.out[global_index()] = tile[opposite()];
  sync_unless(p.fault);
  tile[threadIdx.x] = 2;
}

// The writer is ordered with its own warp's reads, which may well be the latest.
KERNEL warp_barrier_for_a_block(Params p) {
  __shared__ volatile uint32_t value;
  value = 1;
  __syncthreads();
  p.out[global_index()] = value;
  __syncwarp();
  sync_unless(p.fault);
  if (threadIdx.x == kThreads - 1) {
    value = 2;
  }
}

KERNEL no_warp_barrier(Params p) {
  __shared__ volatile uint32_t tile[kThreads];
  tile[threadIdx.x] = 0;
  __syncthreads();
  tile[threadIdx.x] = 1;
  if (!p.fault) {
    __syncwarp();
  }
  p.out[global_index()] = tile[threadIdx.x ^ 1];
}

KERNEL half_warp_barrier(Params p) {
  __shared__ volatile uint32_t tile[kThreads];
  tile[threadIdx.x] = 0;
  __syncthreads();
  tile[threadIdx.x] = 1;
  __syncwarp(threadIdx.x & 16 ? 0xffff0000 : 0xffff);
  p.out[global_index()] = tile[threadIdx.x ^ (p.fault ? 16 : 8)];
}

KERNEL threads_write_different_values(Params p) {
  __shared__ volatile uint32_t flag;
  flag = p.fault * threadIdx.x;
  __syncthreads();
  p.out[global_index()] = flag;
}

KERNEL threads_share_a_byte(Params p) {
  __shared__ volatile uint8_t bytes[kThreads];
  bytes[threadIdx.x >> p.fault] = threadIdx.x;
  __syncthreads();
  p.out[global_index()] = bytes[0];
}

KERNEL read_during_atomics(Params p) {
  __shared__ uint32_t count;
  count = 0;
  __syncthreads();
  atomicAdd(&count, p.in[threadIdx.x]);
  sync_unless(p.fault);
  if (threadIdx.x == kThreads - 1) {
    p.out[blockIdx.x] = *const_cast<volatile uint32_t*>(&count);
  }
}

KERNEL no_wait_for_copy(Params p) {
  __shared__ uint32_t tile[kThreads];
  copy_async(&tile[threadIdx.x], &p.in[threadIdx.x]);
  commit_copies();
  if (!p.fault) {
    wait_for_copies<0>();
  }
  __syncthreads();
  p.out[global_index()] = tile[opposite()];
}

KERNEL wait_for_too_few_groups(Params p) {
  __shared__ uint32_t stages[2][kThreads];
  for (auto& stage : stages) {
    copy_async(&stage[threadIdx.x], &p.in[threadIdx.x]);
    commit_copies();
  }
  wait_for_copies<1>();
  p.out[global_index()] = stages[p.fault][threadIdx.x];
}

KERNEL copy_not_committed(Params p) {
  __shared__ uint32_t tile[kThreads];
  copy_async(&tile[threadIdx.x], &p.in[threadIdx.x]);
  if (!p.fault) {
    commit_copies();
  }
  wait_for_copies<0>();
  p.out[global_index()] = tile[threadIdx.x];
}

// The barrier comes before the wait, so it does not publish the copy.
KERNEL no_barrier_after_wait(Params p) {
  __shared__ uint32_t tile[kThreads];
  copy_async(&tile[threadIdx.x], &p.in[threadIdx.x]);
  commit_copies();
  __syncthreads();
  wait_for_copies<0>();
  sync_unless(p.fault);
  p.out[global_index()] = tile[opposite()];
}

KERNEL copy_over_a_matrix_in_use(Params p) {
  __shared__ __align__(16) uint32_t tile[kThreads];
  tile[threadIdx.x] = 1;
  __syncthreads();
  p.out[global_index()] = load_matrix(&tile[threadIdx.x % 8 * 4]);
  sync_unless(p.fault);
  copy_async(&tile[threadIdx.x], &p.in[threadIdx.x]);
}

// Whichever block runs second finds the first one's data, and must not count it as its own.
KERNEL uninitialised_shared(Params p) {
  __shared__ uint32_t tile[kThreads];
  if (!p.fault || blockIdx.x == 0) {
    tile[threadIdx.x] = p.in[threadIdx.x];
  }
  __syncthreads();
  p.out[global_index()] = tile[opposite()];
}

KERNEL uninitialised_global(Params p) {
  volatile uint16_t* halves = reinterpret_cast<uint16_t*>(&p.out[global_index()]);
  halves[0] = 1;
  halves[1 - p.fault] = 1;
  *const_cast<volatile uint32_t*>(&p.out[global_index()]) += 1;
}

KERNEL blocks_write_different_values(Params p) {
  p.out[threadIdx.x] = p.fault * blockIdx.x;
}

KERNEL block_reads_anothers_output(Params p) {
  uint32_t* data = const_cast<uint32_t*>(p.in);
  data[global_index()] = 1 + data[global_index() ^ (p.fault * kThreads)];
}

KERNEL no_barrier_in_place(Params p) {
  uint32_t* data = const_cast<uint32_t*>(p.in) + blockIdx.x * kThreads;
  const uint32_t value = data[opposite()];
  sync_unless(p.fault);
  data[threadIdx.x] = value;
}

KERNEL divergent_barrier(Params p) {
  if (threadIdx.x < kThreads - p.fault) {
    __syncthreads();
    p.out[global_index()] = 1;
  }
  __syncthreads();
}

KERNEL shuffle_without_a_lane(Params p) {
  if (threadIdx.x >= p.fault) {
    p.out[global_index()] = __shfl_xor_sync(0xffffffff, threadIdx.x, 1);
  }
  __syncthreads();
}

KERNEL lane_outside_its_mask(Params p) {
  p.out[global_index()] = __ballot_sync(0xffffffff - p.fault, true);
}

KERNEL matrix_without_a_lane(Params p) {
  __shared__ __align__(16) uint32_t tile[kThreads];
  tile[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x >= p.fault) {
    p.out[global_index()] = load_matrix(&tile[threadIdx.x % 8 * 4]);
  }
}

KERNEL endless_loop(Params p) {
  while (*const_cast<const volatile uint32_t*>(&p.in[1]) == p.fault) {
  }
}

KERNEL trap(Params p) {
  if (p.fault) {
    __trap();
  }
}
