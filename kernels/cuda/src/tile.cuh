// The tile layer: asynchronous copies into swizzled shared memory, and tensor-core fragments out of it.
//
// In a 16×8 tile of sums, a lane holds rows lane/4 and lane/4 + 8, and columns 2·(lane%4) and the next.
// Value i is in half i/2 (the upper or lower eight rows) and in column i%2 of the lane's pair.
#pragma once

#include "common.cuh"

constexpr int kMmaRows = 16;
constexpr int kMmaCols = 8;
constexpr int kMmaDepth = 16;
constexpr int kLanesPerRow = 4;

INLINE int lane_row(int half) {
  return lane_index() / kLanesPerRow + 8 * half;
}

INLINE int lane_col() {
  return 2 * (lane_index() % kLanesPerRow);
}

struct FragmentA {
  uint32_t pairs[4];
};

struct FragmentB {
  uint32_t pairs[2];
};

struct Sums {
  float values[4];

  INLINE float& operator[](int i) { return values[i]; }
  INLINE float operator[](int i) const { return values[i]; }
};

// sums += a·b. Every matmul and all of attention use this one instruction.
INLINE void mma(Sums& sums, const FragmentA& a, const FragmentB& b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.pairs[0]), "r"(a.pairs[1]), "r"(a.pairs[2]), "r"(a.pairs[3]), "r"(b.pairs[0]), "r"(b.pairs[1]));
}

// Rounds two neighbouring tiles of sums into the left operand of another product.
INLINE FragmentA to_fragment(const Sums& left, const Sums& right) {
  return {
      {pack(left[0], left[1]), pack(left[2], left[3]), pack(right[0], right[1]), pack(right[2], right[3])}};
}

// The start of the block's dynamic shared memory, as an address in the shared window.
INLINE uint32_t shared_memory() {
  extern __shared__ __align__(128) unsigned char dynamic_shared[];
  return static_cast<uint32_t>(__cvta_generic_to_shared(dynamic_shared));
}

// Starts to copy 16 bytes, or zeros if they are not present.
INLINE void copy_async(uint32_t dst, const void* src, bool present) {
  asm volatile(
      "{\n"
      ".reg .pred absent;\n"
      "setp.eq.b32 absent, %2, 0;\n"
      "cp.async.cg.shared.global [%0], [%1], 16, absent;\n"
      "}" ::"r"(dst),
      "l"(src), "r"(static_cast<int>(present))
      : "memory");
}

// Starts to fill 16 bytes: the first `bytes` from src, and the rest with zeros. It takes five more
// instructions than a whole copy, so main loops avoid it.
INLINE void copy_part_async(uint32_t dst, const bf16* src, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(dst), "l"(src), "r"(bytes) : "memory");
}

// Starts to copy one float, or a zero if it is not present.
INLINE void copy_async(uint32_t dst, const float* src, bool present) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(dst), "l"(src), "r"(present ? 4 : 0)
               : "memory");
}

// Closes a group of copies.
INLINE void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits until the thread sees its own groups of copies but the last kPending.
template <int kPending>
INLINE void await_own_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Waits until the whole block sees all groups of copies but the last kPending. As a barrier, it also
// ends all earlier reads of shared memory.
template <int kPending>
INLINE void await_copies() {
  await_own_copies<kPending>();
  __syncthreads();
}

INLINE float2 load_shared_floats(uint32_t address) {
  float2 pair;
  asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];" : "=f"(pair.x), "=f"(pair.y) : "r"(address) : "memory");
  return pair;
}

INLINE uint32_t load_shared_word(uint32_t address) {
  uint32_t word;
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(word) : "r"(address) : "memory");
  return word;
}

INLINE void store_shared_bits(uint32_t address, uint4 bits) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(bits.x), "r"(bits.y),
               "r"(bits.z), "r"(bits.w)
               : "memory");
}

INLINE uint4 load_shared_bits(uint32_t address) {
  uint4 bits;
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "r"(address)
               : "memory");
  return bits;
}

// store_bits as one instruction. Given the choice, the compiler splits it in four to share code with a
// narrower store on another path.
INLINE void store_whole(bf16* dst, uint4 bits) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(dst)), "r"(bits.x),
               "r"(bits.y), "r"(bits.z), "r"(bits.w)
               : "memory");
}

INLINE void store_shared_pair(uint32_t address, float low, float high) {
  asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(pack(low, high)) : "memory");
}

template <bool kTranspose>
INLINE void load_matrices(uint32_t& m0, uint32_t& m1, uint32_t& m2, uint32_t& m3, uint32_t address) {
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m0), "=r"(m1), "=r"(m2), "=r"(m3)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m0), "=r"(m1), "=r"(m2), "=r"(m3)
                 : "r"(address)
                 : "memory");
  }
}

template <bool kTranspose>
INLINE void load_matrices(uint32_t& m0, uint32_t& m1, uint32_t address) {
  if constexpr (kTranspose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
                 : "=r"(m0), "=r"(m1)
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
                 : "=r"(m0), "=r"(m1)
                 : "r"(address)
                 : "memory");
  }
}

// The direction in which a product's depth, the index that it sums over, runs through an operand.
enum Depth { kAlongRows, kDownColumns };

// A row-major bf16 tile in shared memory, for a block of kThreads. The 16-byte chunks of each row are
// permuted, so that one column of chunks in eight neighbouring rows covers all the banks. The permutation
// repeats every eight rows, so a step down by a multiple of eight is a constant in the instruction.
template <int kRows, int kCols>
struct SharedTile {
  static constexpr int kRowBytes = kCols * sizeof(bf16);
  static constexpr int kBytes = kRows * kRowBytes;
  static constexpr int kChunks = kCols / kVector;
  static constexpr int kRowsPerPass = kThreads / kChunks;
  static_assert(kCols == 32 || kCols == 64 || kCols == 128);

  uint32_t base;

  // The thread's first chunk in a copy. Its others are kRowsPerPass apart.
  static INLINE int thread_row() { return threadIdx.x / kChunks; }
  static INLINE int thread_col() { return threadIdx.x % kChunks * kVector; }

  // The chunk at (row, col).
  INLINE uint32_t chunk(unsigned row, unsigned col) const {
    unsigned permutation = kCols == 32 ? row / 2 % 4 : row % 8;
    unsigned index = col / kVector;
    return base + row * kRowBytes + index / 8 * 128 + (index % 8 ^ permutation) * 16;
  }

  // Starts to copy the top left of src, whose width is a multiple of kVector. Whatever is past its edges
  // becomes zero and is not read.
  INLINE void load(const BF16Tensor& src) const {
    static_assert(kRows % kRowsPerPass == 0);
    each_chunk(src,
               [](uint32_t shared, const bf16* global, bool inside) { copy_async(shared, global, inside); });
  }

  // The same for any width, and with zeros for the rows before first_row too. It is not unrolled, which
  // leaves the registers to the sums.
  template <class Tensor>
  INLINE void load_ragged(const Tensor& src, int first_row) const {
    int bytes = min(max(src.cols - thread_col(), 0), kVector) * sizeof(bf16);
#pragma unroll 1
    for (int row = thread_row(); row < kRows; row += kRowsPerPass) {
      bool present = row >= first_row && row < src.rows;
      copy_part_async(chunk(row, thread_col()), at(src, row, thread_col()), present ? bytes : 0);
    }
  }

  // Starts to copy each row from its own place, start_of(row).
  template <class StartOf>
  INLINE void gather(StartOf start_of) const {
#pragma unroll 1
    for (int row = thread_row(); row < kRows; row += kRowsPerPass) {
      copy_async(chunk(row, thread_col()), start_of(row) + thread_col(), true);
    }
  }

  // Copies the tile to the top left of dst, whose width is a multiple of kVector, as far as it fits.
  INLINE void store(const BF16Tensor& dst) const {
    each_chunk(until(dst, min(dst.rows, kRows), dst.cols), [](uint32_t shared, bf16* global, bool inside) {
      if (inside) {
        store_whole(global, load_shared_bits(shared));
      }
    });
  }

  // Rounds a warp's 16×8 sums into the tile at (row, col).
  INLINE void put(int row, int col, const Sums& sums) const {
    uint32_t address = chunk(lane_row(0), col) + row * kRowBytes + lane_col() * sizeof(bf16);
    store_shared_pair(address, sums[0], sums[1]);
    store_shared_pair(address + 8 * kRowBytes, sums[2], sums[3]);
  }

  // The left operands for 16·kCount rows of sums from m on, at depths k to k + 16.
  template <Depth kDepth, int kCount>
  INLINE void left(FragmentA (&a)[kCount], int m, int k) const {
    constexpr bool kTranspose = kDepth == kDownColumns;
#pragma unroll
    for (int i = 0; i < kCount; i++) {
      uint32_t address = kTranspose ? quarters_across_first(k, m + i * kMmaRows, lane_index())
                                    : quarters_down_first(m, k, lane_index()) + i * kMmaRows * kRowBytes;
      load_matrices<kTranspose>(a[i].pairs[0], a[i].pairs[1], a[i].pairs[2], a[i].pairs[3], address);
    }
  }

  // The right operands for 8·kCount columns of sums from n on, at depths k to k + 16.
  template <Depth kDepth, int kCount>
  INLINE void right(FragmentB (&b)[kCount], int n, int k) const {
    static_assert(kCount == 1 || kCount % 2 == 0);
    constexpr bool kTranspose = kDepth == kDownColumns;
    unsigned lane = kCount == 1 ? lane_index() % 16 : lane_index();
#pragma unroll
    for (int i = 0; i < kCount; i += 2) {
      uint32_t address = kTranspose ? quarters_down_first(k, n + i * kMmaCols, lane)
                                    : quarters_across_first(n, k, lane) + i * kMmaCols * kRowBytes;
      if constexpr (kCount == 1) {
        load_matrices<kTranspose>(b[0].pairs[0], b[0].pairs[1], address);
      } else {
        load_matrices<kTranspose>(b[i].pairs[0], b[i].pairs[1], b[i + 1].pairs[0], b[i + 1].pairs[1],
                                  address);
      }
    }
  }

 private:
  // Calls visit(shared, global, inside) for the thread's chunks of the tile and their places in t.
  template <class Visit>
  INLINE void each_chunk(const BF16Tensor& t, Visit visit) const {
    BF16Tensor own = from(t, thread_row(), thread_col());
    int rows = own.cols > 0 ? own.rows : 0;
#pragma unroll
    for (int pass = 0; pass < kRows; pass += kRowsPerPass) {
      visit(chunk(thread_row(), thread_col()) + pass * kRowBytes, own.data, pass < rows);
      own.data += int64_t{kRowsPerPass} * t.stride;
    }
  }

  // The addresses for ldmatrix of the four quarters of a 16×16 block, in the order that each name says.
  INLINE uint32_t quarters_down_first(int row, int col, unsigned lane) const {
    return chunk(lane % 16, col + lane / 16 * 8) + row * kRowBytes;
  }
  INLINE uint32_t quarters_across_first(int row, int col, unsigned lane) const {
    return chunk(lane % 8 + lane / 16 * 8, col + lane / 8 % 2 * 8) + row * kRowBytes;
  }
};

// Adds to a warp's row of sums the product of a with the tile, from column n on, at depths k to k + 16.
template <Depth kDepth, int kCount, class Tile>
INLINE void add_product(Sums (&sums)[kCount], const FragmentA& a, const Tile& tile, int n, int k) {
#pragma unroll
  for (int i = 0; i < kCount; i += 2) {
    FragmentB b[2];
    tile.template right<kDepth>(b, n + i * kMmaCols, k);
    mma(sums[i], a, b[0]);
    mma(sums[i + 1], a, b[1]);
  }
}
