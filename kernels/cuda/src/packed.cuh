// 4-bit weights as a matmul's right operand. The pipeline's stages hold them packed. Each thread decodes the
// pieces that it copied itself, which needs no further barrier, into one of two bf16 tiles. From there on
// the matmul is the plain one, and so are its bits.
#pragma once

#include "../experts.h"
#include "matmul.cuh"

// col is a multiple of kPieceWeights.
INLINE PackedMatrix from(PackedMatrix w, int row, int col) {
  w.codes += int64_t{row} * w.code_stride + static_cast<unsigned>(col) / 2;
  w.scales += int64_t{row} * w.scale_stride;
  w.rows -= row;
  w.cols -= col;
  w.first_col += col;
  return w;
}

INLINE PackedMatrix until(PackedMatrix w, int end_row, int end_col) {
  w.rows = end_row;
  w.cols = end_col;
  return w;
}

// The word that holds the scale of w's first piece. An asynchronous copy takes no less.
INLINE const float* scale_word(const PackedMatrix& w) {
  return reinterpret_cast<const float*>(w.scales) + (w.first_col >> (w.exponent_scales ? 7 : 6));
}

// The scale of the piece at col, out of its word.
INLINE float scale_in(const PackedMatrix& w, uint32_t word, unsigned col) {
  uint32_t exponent = word >> (col / kPieceWeights % 4 * 8) & 0xff;
  uint32_t power = max(exponent << 23, 1u << 22);  // 2⁻¹²⁷ is subnormal
  return __uint_as_float(w.exponent_scales ? power : word);
}

// Picks four of the eight bytes of low and high, by the four lowest nibbles of indices, which are below 8.
INLINE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t indices) {
  uint32_t bytes;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bytes) : "r"(low), "r"(high), "r"(indices));
  return bytes;
}

// The bf16 values of all codes at one scale. Their low and high bytes are kept apart, in registers, so that
// a byte permutation looks up four codes at once.
class Palette {
 public:
  INLINE Palette(const PackedMatrix& w, float scale) {
#pragma unroll
    for (int i = 0; i < kLevels / 4; i++) {
      uint32_t first = pack(w.levels[4 * i] * scale, w.levels[4 * i + 1] * scale);
      uint32_t second = pack(w.levels[4 * i + 2] * scale, w.levels[4 * i + 3] * scale);
      low_[i] = pick_bytes(first, second, 0x6420);
      high_[i] = pick_bytes(first, second, 0x7531);
    }
  }

  // The values of eight codes.
  INLINE uint4 decode(uint32_t codes) const {
    uint32_t within_half = codes & 0x77777777;
    uint32_t which_half = (codes >> 1 & 0x44444444) | 0x32103210;
    uint2 first = decode_four(within_half, which_half);
    uint2 second = decode_four(within_half >> 16, which_half >> 16);
    return {first.x, first.y, second.x, second.y};
  }

 private:
  using Bytes = uint32_t[kLevels / 4];

  static INLINE uint32_t look_up(const Bytes& table, uint32_t within_half, uint32_t which_half) {
    return pick_bytes(pick_bytes(table[0], table[1], within_half),
                      pick_bytes(table[2], table[3], within_half), which_half);
  }

  INLINE uint2 decode_four(uint32_t within_half, uint32_t which_half) const {
    uint32_t low = look_up(low_, within_half, which_half);
    uint32_t high = look_up(high_, within_half, which_half);
    return {pick_bytes(low, high, 0x5140), pick_bytes(low, high, 0x7362)};
  }

  Bytes low_, high_;
};

// A thread's pieces of a tile, one in each pass. Eight neighbouring threads take two pieces in each of four
// rows, so that their stores cover all the banks.
template <class Tile>
struct Pieces {
  static constexpr int kPairsAcross = Tile::kChunks * kVector / (2 * kPieceWeights);
  static constexpr int kRowsPerPass = kThreads / (2 * kPairsAcross);
  static constexpr int kPasses = Tile::kBytes / Tile::kRowBytes / kRowsPerPass;

  static INLINE int row() { return threadIdx.x / 2 % 4 + threadIdx.x / (8 * kPairsAcross) * 4; }
  static INLINE int col() { return (threadIdx.x % 2 + threadIdx.x / 8 % kPairsAcross * 2) * kPieceWeights; }

  static INLINE void decode(const Tile& tile, int pass, uint4 codes, const Palette& palette) {
    const uint32_t words[] = {codes.x, codes.y, codes.z, codes.w};
#pragma unroll
    for (int i = 0; i < 4; i++) {
      uint32_t address = tile.chunk(row(), col() + i * kVector) + pass * kRowsPerPass * Tile::kRowBytes;
      store_shared_bits(address, palette.decode(words[i]));
    }
  }
};

// Pieces past the edges have a scale and codes of zero, which decode to zeros in both formats.
template <class Shape, Depth kDepth, int kOutputs>
class Loader<PackedMatrix, Shape, kDepth, kOutputs> {
 public:
  using Tile = StepTile<Shape, kDepth, kOutputs>;
  using Own = Pieces<Tile>;
  static constexpr int kStageBytes = Own::kPasses * kThreads * kPieceBytes;

  INLINE explicit Loader(const PackedMatrix& w) : rest_(from(w, Own::row(), Own::col())) {}

  INLINE void load_next(uint32_t stage) {
#pragma unroll
    for (int pass = 0; pass < Own::kPasses; pass++) {
      PackedMatrix piece = from(rest_, pass * Own::kRowsPerPass, 0);
      bool present = piece.rows > 0 && piece.cols > 0;
      copy_async(codes_at(stage, pass), piece.codes, present);
      copy_async(scale_at(stage, pass), scale_word(piece), present);
    }
    rest_ = after_step<Shape, kDepth>(rest_);
  }

  // The copies are kStages - 1 steps ahead. Other warps may still read the tile of the step before, but no
  // longer the one before that.
  INLINE void prepare(uint32_t stage, uint32_t spare) {
    tile_offset_ ^= Tile::kBytes;
    int col = rest_.first_col - (kDepth == kAlongRows ? (Shape::kStages - 1) * Shape::kDepth : 0);
#pragma unroll 1  // the large tile has registers for one palette
    for (int pass = 0; pass < Own::kPasses; pass++) {
      Palette palette(rest_, scale_in(rest_, load_shared_word(scale_at(stage, pass)), col));
      Own::decode(tile(stage, spare), pass, load_shared_bits(codes_at(stage, pass)), palette);
    }
  }

  INLINE Tile tile(uint32_t /*stage*/, uint32_t spare) const { return {spare + tile_offset_}; }

 private:
  static INLINE uint32_t codes_at(uint32_t stage, int pass) {
    return stage + (pass * kThreads + threadIdx.x) * sizeof(uint4);
  }

  static INLINE uint32_t scale_at(uint32_t stage, int pass) {
    return stage + Own::kPasses * kThreads * sizeof(uint4) + (pass * kThreads + threadIdx.x) * sizeof(float);
  }

  PackedMatrix rest_;  // from the thread's next piece on
  uint32_t tile_offset_ = 0;
};

// Decodes the top left of w into the tile, without a pipeline.
template <class Tile>
INLINE void fill(const Tile& tile, const PackedMatrix& w) {
  using Own = Pieces<Tile>;
#pragma unroll 1
  for (int pass = 0; pass < Own::kPasses; pass++) {
    PackedMatrix piece = from(w, Own::row() + pass * Own::kRowsPerPass, Own::col());
    bool present = piece.rows > 0 && piece.cols > 0;
    uint4 codes = present ? *reinterpret_cast<const uint4*>(piece.codes) : uint4{};
    uint32_t word = present ? __float_as_uint(*scale_word(piece)) : 0;
    Own::decode(tile, pass, codes, Palette(w, scale_in(w, word, piece.first_col)));
  }
}
