// The gated activation. The grid is rows × blocks of a row, with a vector for each thread.
#include "common.cuh"

namespace {

INLINE float sigmoid(float x) {
  return __frcp_rn(1.0f + power_of_two(-x * kLog2E));
}

// NaN stays NaN, which fminf and fmaxf would hide.
INLINE float at_most(float x, float limit) {
  return x > limit ? limit : x;
}

INLINE float clamp(float x, float limit) {
  return x < -limit ? -limit : at_most(x, limit);
}

// The activation is gated·factor.
struct Terms {
  Vector gated, factor;
  Vector by_gate;  // the derivative of gated
  Vector by_up;    // of the whole
};

INLINE Terms plain_terms(const Vector& gate, const Vector& up) {
  Terms t;
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    float open = sigmoid(gate[i]);
    t.gated[i] = gate[i] * open;
    t.factor[i] = up[i];
    t.by_gate[i] = fmaf(t.gated[i], 1.0f - open, open);
    t.by_up[i] = t.gated[i];
  }
  return t;
}

INLINE Terms clamped_terms(const Vector& gate, const Vector& up, const Gate& g) {
  Terms t;
#pragma unroll
  for (int i = 0; i < kVector; i++) {
    float held = at_most(gate[i], g.limit);
    float open = sigmoid(held * g.sharpness);
    t.gated[i] = held * open;
    t.factor[i] = clamp(up[i], g.limit) + 1.0f;
    t.by_gate[i] = gate[i] > g.limit ? 0.0f : fmaf(t.gated[i] * g.sharpness, 1.0f - open, open);
    t.by_up[i] = fabsf(up[i]) > g.limit ? 0.0f : t.gated[i];
  }
  return t;
}

// Where the gate of a result's column is in a row of gate_up. Its up is one width later.
INLINE int gate_col(int col, const Gate& g) {
  return col < g.width ? col : col + col / g.width * g.width;
}

INLINE Terms terms_at(const bf16* src, const Gate& g) {
  Vector gate = load(src);
  Vector up = load(src + g.width);
  return g.limit == 0.0f ? plain_terms(gate, up) : clamped_terms(gate, up, g);
}

}  // namespace

KERNEL(kThreads) swiglu(SwiGLUParams p) {
  int row = blockIdx.x;
  int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  if (col >= p.dst.cols) {
    return;
  }
  Terms t = terms_at(at(p.gate_up, row, gate_col(col, p.gate)), p.gate);
  store(at(p.dst, row, col), t.gated * t.factor);
}

KERNEL(kThreads) swiglu_backward(SwiGLUBackwardParams p) {
  int row = blockIdx.x;
  int col = (blockIdx.y * kThreads + threadIdx.x) * kVector;
  if (col >= p.ddst.cols) {
    return;
  }
  int gate = gate_col(col, p.gate);
  Vector ddst = load(at(p.ddst, row, col));
  Terms t = terms_at(at(p.gate_up, row, gate), p.gate);
  store(at(p.dgate_up, row, gate), ddst * t.factor * t.by_gate);
  store(at(p.dgate_up, row, gate + p.gate.width), ddst * t.by_up);
}
