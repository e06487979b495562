// Compares the emulator's fragment layouts with CuTe's. Prints the numbers of positions and of differences.
#include <cstdio>
#include <cute/tensor.hpp>

#include "fragments.h"

namespace {

using emulator::Position;

int positions = 0;
int differences = 0;

void compare(int ours, int theirs) {
  positions++;
  differences += ours != theirs;
}

// CuTe maps (lane, value) to a column-major index in M×K for A, N×K for B, and M×N for C.
void compare_mma() {
  using Traits = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < 8; i++) {
      const Position a = emulator::a_position(lane, i);
      compare(a.row + 16 * a.column, Traits::ALayout()(lane, i));
    }
    for (int i = 0; i < 4; i++) {
      const Position b = emulator::b_position(lane, i);
      const Position c = emulator::c_position(lane, i);
      compare(b.column + 8 * b.row, Traits::BLayout()(lane, i));
      compare(c.row + 16 * c.column, Traits::CLayout()(lane, i));
    }
  }
}

// CuTe maps both (lane that gives the address, bit) and (lane that receives, bit) to the bit that moves.
template <class Operation>
void compare_load(int matrices, bool transposed) {
  using Traits = cute::Copy_Traits<Operation>;
  for (int lane = 0; lane < 32; lane++) {
    for (int i = 0; i < 2 * matrices; i++) {
      const Position from = emulator::loaded_position(lane, i, transposed);
      compare(typename Traits::SrcLayout()(from.row, 16 * from.column),
              typename Traits::DstLayout()(lane, 16 * i));
    }
  }
}

}  // namespace

int main() {
  compare_mma();
  compare_load<cute::SM75_U32x1_LDSM_N>(1, false);
  compare_load<cute::SM75_U32x2_LDSM_N>(2, false);
  compare_load<cute::SM75_U32x4_LDSM_N>(4, false);
  compare_load<cute::SM75_U16x2_LDSM_T>(1, true);
  compare_load<cute::SM75_U16x4_LDSM_T>(2, true);
  compare_load<cute::SM75_U16x8_LDSM_T>(4, true);
  printf("%d positions, %d differences\n", positions, differences);
}
