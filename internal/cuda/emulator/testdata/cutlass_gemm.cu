// CUTLASS's own three-stage bf16 GEMM, which shares no author with the emulator: d = a·b, with a and d
// row-major. Only the launch is ours.
#include <cutlass/gemm/device/gemm.h>

struct Params {
  float* d;
  cutlass::bfloat16_t* a;
  cutlass::bfloat16_t* b;
  int m, n, k;
};

template <class LayoutB>
__device__ __forceinline__ void gemm(const Params& p, LayoutB b_layout) {
  using cutlass::gemm::GemmShape;
  using cutlass::layout::RowMajor;
  using Kernel = typename cutlass::gemm::device::Gemm<
      cutlass::bfloat16_t, RowMajor, cutlass::bfloat16_t, LayoutB, float, RowMajor, float,
      cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80, GemmShape<64, 64, 32>, GemmShape<32, 32, 32>,
      GemmShape<16, 8, 16>, cutlass::epilogue::thread::LinearCombination<float, 4, float, float>,
      cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, 3>::GemmKernel;
  __shared__ typename Kernel::SharedStorage storage;
  const typename Kernel::Params params({p.m, p.n, p.k}, {int(gridDim.x), int(gridDim.y), 1},
                                       {p.a, RowMajor(p.k)}, {p.b, b_layout}, {p.d, RowMajor(p.n)},
                                       {p.d, RowMajor(p.n)});
  Kernel()(params, storage);
}

extern "C" __global__ void row_major_b(Params p) {
  gemm(p, cutlass::layout::RowMajor(p.n));
}

extern "C" __global__ void column_major_b(Params p) {
  gemm(p, cutlass::layout::ColumnMajor(p.k));
}
