// The frozen matmul and its backward, for bf16 weights.
#include "linear.cuh"

KERNEL(kThreads, 2) linear_large(LinearParams p) {
  linear<Large>(p, p.weight);
}
KERNEL(kThreads, 3) linear_medium(LinearParams p) {
  linear<Medium>(p, p.weight);
}
KERNEL(kThreads, 3) linear_small(LinearParams p) {
  linear<Small>(p, p.weight);
}
KERNEL(kThreads, 3) linear_thin(LinearParams p) {
  linear<Thin>(p, p.weight);
}

KERNEL(kThreads, 2) linear_backward_large(LinearParams p) {
  linear_backward<Large>(p, p.weight);
}
KERNEL(kThreads, 3) linear_backward_medium(LinearParams p) {
  linear_backward<Medium>(p, p.weight);
}
