// NVIDIA's own math library and 16-bit types, whose PTX is far from anything that the emulator's author
// would think to write. Thread t reads in[t] and puts its result number i in out[i * count + t].
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

struct Params {
  float* out;
  const float* in;
  int count;
};

template <int kCount>
__device__ __forceinline__ void put(const Params& p, const float (&results)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; i++) {
    p.out[i * p.count + threadIdx.x] = results[i];
  }
}

extern "C" __global__ void functions(Params p) {
  const float x = p.in[threadIdx.x];
  const float size = fabsf(x);
  put(p,
      {expf(x), logf(size), tanhf(x), sinf(x * 65536), erff(x), powf(size, 1.5f), fmodf(x, 0.75f), roundf(x),
       atanf(x), rsqrtf(size), float(exp(double(x))), float(int64_t(x * 0x1p40f) / 1000003 % 1009)});
}

extern "C" __global__ void halves(Params p) {
  const float x = p.in[threadIdx.x];
  const __nv_bfloat162 pair = __floats2bfloat162_rn(x, 3);
  const __nv_bfloat162 swapped = __lowhigh2highlow(pair);
  const __half half = __float2half_rn(x);
  put(p, {__low2float(pair), __high2float(__hfma2(pair, swapped, pair)), __low2float(__hsub2(pair, swapped)),
          __bfloat162float(__hmax(pair.x, pair.y)), __bfloat162float(__habs(pair.x)), float(pair.x > pair.y),
          __half2float(half), __half2float(half * half)});
}
