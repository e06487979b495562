// RMSNorm's arithmetic, for whole rows and for single heads.
#pragma once

#include "common.cuh"

INLINE float inverse_rms(float squares, int width, float eps) {
  return 1.0f / sqrtf(squares / width + eps);
}

// The gradient of x, where weighted is the output's gradient times the norm's weight, and dot is the
// sum of weighted·x over the whole width.
INLINE Vector norm_gradient(const Vector& weighted, const Vector& x, float dot, float inverse, int width) {
  return (weighted + x * (-dot * inverse * inverse / width)) * inverse;
}
