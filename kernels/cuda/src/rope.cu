// The heads' norms, the rotation, and the stores and copies that fill the pages.
#include "norm.cuh"
#include "pages.cuh"

namespace {

// A vector from the first half of a head, and its partners in the rotation from the second.
struct Halves {
  Vector low, high;
};

template <class T>
INLINE Halves load_halves(const T* low, int dim) {
  return {load(low), load(low + dim / 2)};
}

INLINE void store_halves(bf16* low, int dim, const Halves& x) {
  store(low, x.low);
  store(low + dim / 2, x.high);
}

// A thread's share. The grid is rows × blocks of a row, and a head has dim/16 neighbouring lanes.
struct Share {
  int row, lanes, head, col;

  INLINE explicit Share(int dim) : row(blockIdx.x), lanes(dim / (2 * kVector)) {
    int thread = blockIdx.y * kThreads + threadIdx.x;
    head = thread / lanes;
    col = thread % lanes * kVector;
  }

  INLINE bf16* in(const BF16Tensor& t, int dim) const { return at(t, row, head * dim + col); }

  // The dot product over the whole head. Idle threads call it too, because it shuffles.
  INLINE float dot(const Halves& a, const Halves& b) const {
    return reduce_lanes(add_dot(add_dot(0.0f, a.low, b.low), a.high, b.high), lanes, Sum());
  }
};

INLINE Halves times_norm_weight(const RopeParams& p, const Share& share, const Halves& x) {
  const float* weights = share.head < p.heads.query ? p.query_norm : p.key_norm;
  Halves weight = load_halves(weights + share.col, p.heads.dim);
  return {x.low * weight.low, x.high * weight.high};
}

// Rotates by the angles of a position, forwards if direction is 1 and back if it is -1.
INLINE Halves rotate(const RopeParams& p, const Share& share, const Halves& x, int position,
                     float direction) {
  Halves angles = load_halves(at(p.table, position, share.col), p.heads.dim);
  Halves rotated;
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    float cosine = angles.low[i];
    float sine = angles.high[i] * direction;
    rotated.low[i] = fmaf(x.low[i], cosine, -x.high[i] * sine);
    rotated.high[i] = fmaf(x.high[i], cosine, x.low[i] * sine);
  }
  return rotated;
}

}  // namespace

KERNEL(kThreads) rope_store(RopeParams p) {
  int dim = p.heads.dim;
  Share share(dim);
  Row row = p.rows[share.row];
  bool present = share.head < p.heads.query + 2 * p.heads.kv;
  bool rotates = share.head < p.heads.query + p.heads.kv;
  Halves x = present ? load_halves(share.in(p.qkv, dim), dim) : Halves{};
  if (p.query_norm != nullptr) {
    float inverse = inverse_rms(share.dot(x, x), dim, p.eps);
    if (rotates) {
      x = times_norm_weight(p, share, {x.low * inverse, x.high * inverse});
    }
  }
  if (rotates) {
    x = rotate(p, share, x, row.position, 1.0f);
  }
  if (present) {
    store_halves(share.in(p.dst, dim), dim, x);
  }
  if (present && share.head >= p.heads.query) {
    bf16* slot = page_slot(p.pages, row.page, share.head - p.heads.query, row.position % kPageSize, dim);
    store_halves(slot + share.col, dim, x);
  }
}

KERNEL(kThreads) rope_backward(RopeParams p) {
  int dim = p.heads.dim;
  Share share(dim);
  bool rotates = share.head < p.heads.query + p.heads.kv;
  Halves gradient = {};
  if (rotates) {
    gradient = rotate(p, share, load_halves(share.in(p.dst, dim), dim), p.rows[share.row].position, -1.0f);
  }
  if (p.query_norm != nullptr) {
    Halves x = rotates ? load_halves(share.in(p.qkv, dim), dim) : Halves{};
    Halves weighted = times_norm_weight(p, share, gradient);
    float inverse = inverse_rms(share.dot(x, x), dim, p.eps);
    float dot = share.dot(weighted, x);
    gradient = {norm_gradient(weighted.low, x.low, dot, inverse, dim),
                norm_gradient(weighted.high, x.high, dot, inverse, dim)};
  }
  if (rotates) {
    store_halves(share.in(p.dst, dim), dim, gradient);
  }
}

// The grid is copies × (2 · K/V heads). It is a launch of its own because it reads what other blocks of
// rope_store write.
KERNEL(kThreads) copy_pages(CopyParams p) {
  PageCopy copy = p.copies[blockIdx.x];
  const bf16* src = page_slot(p.pages, copy.from, blockIdx.y, copy.first, p.heads.dim);
  bf16* dst = page_slot(p.pages, copy.to, blockIdx.y, copy.first, p.heads.dim);
  for (int i = threadIdx.x * kVector; i < copy.count * p.heads.dim; i += kThreads * kVector) {
    store_bits(dst + i, load_bits(src + i));
  }
}
