// Where each value of a lane's fragment lies in its matrix. Value i of a 16-bit fragment is in register
// i / 2, low half first. testdata/layouts.cc holds these formulas to CuTe's.
#ifndef LOCKSTEP_EMULATOR_FRAGMENTS_H_
#define LOCKSTEP_EMULATOR_FRAGMENTS_H_

namespace emulator {

struct Position {
  int row, column;
};

// mma.m16n8k16 computes D = A·B + C. A is 16×16, with 8 values a lane.
constexpr Position a_position(int lane, int i) {
  return {lane / 4 + 8 * (i / 2 % 2), 2 * (lane % 4) + i % 2 + 8 * (i / 4)};
}

// B is 16×8, with 4 values a lane.
constexpr Position b_position(int lane, int i) {
  return {2 * (lane % 4) + i % 2 + 8 * (i / 2), lane / 4};
}

// C and D are 16×8, with 4 fp32 values a lane.
constexpr Position c_position(int lane, int i) {
  return {lane / 4 + 8 * (i / 2), 2 * (lane % 4) + i % 2};
}

// ldmatrix: the row is the lane that gives its address, so that matrix j has rows 8j to 8j + 7.
constexpr Position loaded_position(int lane, int i, bool transposed) {
  const int first_row = 8 * (i / 2);
  const int across = 2 * (lane % 4) + i % 2;
  return transposed ? Position{first_row + across, lane / 4} : Position{first_row + lane / 4, across};
}

}  // namespace emulator

#endif  // LOCKSTEP_EMULATOR_FRAGMENTS_H_
