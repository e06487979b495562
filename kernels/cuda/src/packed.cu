// The frozen matmul and its backward, for 4-bit weights. The format is a parameter, and not a version.
#include "linear.cuh"
#include "packed.cuh"

KERNEL(kThreads, 2) packed_linear_large(PackedLinearParams p) {
  linear<Large>(p.linear, p.weight);
}
KERNEL(kThreads, 3) packed_linear_medium(PackedLinearParams p) {
  linear<Medium>(p.linear, p.weight);
}
KERNEL(kThreads, 3) packed_linear_small(PackedLinearParams p) {
  linear<Small>(p.linear, p.weight);
}
KERNEL(kThreads, 4) packed_linear_thin(PackedLinearParams p) {
  linear<Thin>(p.linear, p.weight);
}

KERNEL(kThreads, 2) packed_linear_backward_large(PackedLinearParams p) {
  linear_backward<Large>(p.linear, p.weight);
}
