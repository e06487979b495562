// What every kernel uses: tensor views, bf16 conversion, 16-byte accesses and reductions in a fixed order.
#pragma once

#include <math.h>

#include "../params.h"

#define INLINE __device__ __forceinline__
#define KERNEL(...) extern "C" __global__ __launch_bounds__(__VA_ARGS__) void

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr float kLog2E = 1.4426950408889634f;
constexpr float kLn2 = 0.6931471805599453f;

INLINE int lane_index() {
  return threadIdx.x % kWarp;
}

INLINE int warp_index() {
  return threadIdx.x / kWarp;
}

// The thread's place in a one-dimensional grid.
INLINE int64_t thread_index() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

INLINE int divide_up(int n, int step) {
  return (n + step - 1) / step;
}

// The index of the first of count ascending values that reaches target.
INLINE int lower_bound(const int* values, int count, int target) {
  int low = 0;
  int high = count;
  while (low < high) {
    int middle = (low + high) / 2;
    if (values[middle] < target) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

template <class Tensor>
INLINE auto at(const Tensor& t, int row, int col) {
  return t.data + (int64_t{row} * t.stride + col);
}

// The part of t from (row, col) on. Past t's edge, its sizes are zero or negative.
INLINE BF16Tensor from(const BF16Tensor& t, int row, int col) {
  return {at(t, row, col), t.rows - row, t.cols - col, t.stride};
}

// The part of t before (end_row, end_col).
INLINE BF16Tensor until(const BF16Tensor& t, int end_row, int end_col) {
  return {t.data, end_row, end_col, t.stride};
}

// The hardware's approximation: exactly 1 at 0, and exactly 0 at -infinity.
INLINE float power_of_two(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

// Rounds two values to bf16, ties to even.
INLINE uint32_t pack(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

INLINE float low_half(uint32_t pair) {
  return __uint_as_float(pair << 16);
}

INLINE float high_half(uint32_t pair) {
  return __uint_as_float(pair & 0xffff0000);
}

INLINE bf16 to_bf16(float x) {
  return static_cast<bf16>(pack(x, 0.0f));
}

INLINE void store_pair(bf16* dst, float low, float high) {
  *reinterpret_cast<uint32_t*>(dst) = pack(low, high);
}

// kVector neighbouring elements. Their address is a multiple of 16.
struct Vector {
  float values[kVector];

  INLINE float& operator[](int i) { return values[i]; }
  INLINE float operator[](int i) const { return values[i]; }
};

INLINE Vector unpack(uint4 v) {
  return {{low_half(v.x), high_half(v.x), low_half(v.y), high_half(v.y), low_half(v.z), high_half(v.z),
           low_half(v.w), high_half(v.w)}};
}

INLINE uint4 pack(const Vector& v) {
  return {pack(v[0], v[1]), pack(v[2], v[3]), pack(v[4], v[5]), pack(v[6], v[7])};
}

INLINE uint4 load_bits(const bf16* src) {
  return *reinterpret_cast<const uint4*>(src);
}

INLINE void store_bits(bf16* dst, uint4 bits) {
  *reinterpret_cast<uint4*>(dst) = bits;
}

INLINE Vector load(const bf16* src) {
  return unpack(load_bits(src));
}

INLINE void store(bf16* dst, const Vector& v) {
  store_bits(dst, pack(v));
}

INLINE Vector load(const float* src) {
  float4 a = reinterpret_cast<const float4*>(src)[0];
  float4 b = reinterpret_cast<const float4*>(src)[1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

INLINE void store(float* dst, const Vector& v) {
  reinterpret_cast<float4*>(dst)[0] = {v[0], v[1], v[2], v[3]};
  reinterpret_cast<float4*>(dst)[1] = {v[4], v[5], v[6], v[7]};
}

// Returns sum + a·b.
INLINE float add_dot(float sum, const Vector& a, const Vector& b) {
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    sum = fmaf(a[i], b[i], sum);
  }
  return sum;
}

INLINE Vector operator*(Vector a, const Vector& b) {
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    a[i] *= b[i];
  }
  return a;
}

INLINE Vector operator*(Vector a, float factor) {
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    a[i] *= factor;
  }
  return a;
}

INLINE Vector operator+(Vector a, const Vector& b) {
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    a[i] += b[i];
  }
  return a;
}

struct Sum {
  INLINE float operator()(float a, float b) const { return a + b; }
};

struct Max {
  INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct Min {
  INLINE int operator()(int a, int b) const { return min(a, b); }
};

// Combines each aligned group of lanes. The whole warp calls it, and a group's lanes get the same bits.
template <class T, class Op>
INLINE T reduce_lanes(T value, int lanes, Op op) {
#pragma unroll
  for (int distance = 1; distance < lanes; distance *= 2) {
    value = op(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Combines the whole block. Every thread gets the same bits.
template <int kBlock, class T, class Op>
INLINE T reduce_block(T value, Op op) {
  constexpr int kWarps = kBlock / kWarp;
  __shared__ T results[kWarps];
  value = reduce_lanes(value, kWarp, op);
  if (lane_index() == 0) {
    results[warp_index()] = value;
  }
  __syncthreads();
  value = results[lane_index() % kWarps];
  __syncthreads();  // the next reduction may use the same memory
  return reduce_lanes(value, kWarps, op);
}
