// Kernels whose bank conflicts and sectors are known. Lanes are `stride` elements apart.
#include <stdint.h>

struct Params {
  uint32_t* out;
  const uint32_t* in;
  int stride;
};

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__

constexpr int kWords = 2048;

// Every request of the fill is ideal.
INLINE uint32_t* filled_tile() {
  __shared__ __align__(128) uint32_t tile[kWords];
#pragma unroll 1
  for (int i = threadIdx.x; i < kWords; i += blockDim.x) {
    tile[i] = i;
  }
  __syncthreads();
  return tile;
}

INLINE uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

template <typename T>
INLINE void read_shared(Params p) {
  reinterpret_cast<T*>(p.out)[threadIdx.x] = reinterpret_cast<T*>(filled_tile())[threadIdx.x * p.stride];
}

KERNEL shared_16(Params p) {
  read_shared<uint16_t>(p);
}

KERNEL shared_32(Params p) {
  read_shared<uint32_t>(p);
}

KERNEL shared_64(Params p) {
  read_shared<uint2>(p);
}

KERNEL shared_128(Params p) {
  read_shared<uint4>(p);
}

// Transposes 32 by 32 words through a tile whose rows are `stride` words apart.
KERNEL transpose(Params p) {
  __shared__ uint32_t tile[32 * 33];
#pragma unroll 1
  for (int row = threadIdx.x / 32; row < 32; row += blockDim.x / 32) {
    tile[row * p.stride + threadIdx.x % 32] = p.in[row * 32 + threadIdx.x % 32];
  }
  __syncthreads();
#pragma unroll 1
  for (int row = threadIdx.x / 32; row < 32; row += blockDim.x / 32) {
    p.out[row * 32 + threadIdx.x % 32] = tile[threadIdx.x % 32 * p.stride + row];
  }
}

// Loads 16 by 16 values from rows of 128 bytes. A stride of 1 swizzles their chunks, and 0 does not.
KERNEL load_matrices(Params p) {
  const int row = threadIdx.x % 16;
  const int chunk = threadIdx.x / 16 ^ row % 8 * p.stride;
  uint4 fragment;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment.x), "=r"(fragment.y), "=r"(fragment.z), "=r"(fragment.w)
               : "r"(shared_address(filled_tile() + row * 32 + chunk * 4))
               : "memory");
  reinterpret_cast<uint4*>(p.out)[threadIdx.x] = fragment;
}

// The last 8 lanes only write zeros.
KERNEL copy_async(Params p) {
  __shared__ uint4 tile[256];
  const int chunk = threadIdx.x * p.stride;
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(tile + chunk)),
               "l"(p.in + 4 * chunk), "r"(threadIdx.x < 24 ? 16 : 0)
               : "memory");
  asm volatile("cp.async.wait_all;" ::: "memory");
}

KERNEL gather(Params p) {
  p.out[blockIdx.x * blockDim.x + threadIdx.x] = p.in[threadIdx.x * p.stride];
}

KERNEL scatter(Params p) {
  p.out[threadIdx.x * p.stride] = 1;
}

// Here `stride` is an offset.
KERNEL shifted(Params p) {
  p.out[threadIdx.x] = p.in[threadIdx.x + p.stride];
}

// The halves of the warp take turns, and meet after each.
KERNEL alternate(Params p) {
#pragma unroll 1
  for (int turn = 0; turn < p.stride; turn++) {
    if (threadIdx.x / 16 == turn % 2) {
      p.out[turn * 32 + threadIdx.x] = 1;
    }
    __syncwarp();
  }
}
