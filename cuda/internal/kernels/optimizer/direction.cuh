// AdamW's m / (sqrt(v) * correct + epsilon) for a run, with each operation rounded as IEEE says.
//
// The compiler's own sqrt and division each branch on their arguments' range, which keeps a run's eight from
// overlapping. Here the same Newton steps run unbranched, and one test covers the run.
#pragma once
#include "common/matrix.cuh"

// Exact for zero, and from 2^-100 to 2^60.
__device__ inline float usual_sqrt(float x) {
  float inverse = fmaxf(x, 0x1p-100f);
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(inverse));
  const float root = x * inverse;
  return fmaf(fmaf(-root, root, x), inverse * 0.5f, root);
}

// Exact for b from 2^-40 to 2^24, and |a| that is zero or from 2^-100 to 2^24.
__device__ inline float usual_quotient(float a, float b) {
  float inverse = b;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(inverse));
  inverse = fmaf(inverse, fmaf(-b, inverse, 1.0f), inverse);
  const float quotient = a * inverse;
  return fmaf(-inverse, fmaf(b, quotient, -a), quotient);
}

__device__ __noinline__ inline float any_direction(float m, float v, float correct, float epsilon) {
  return m / (sqrtf(v) * correct + epsilon);
}

__device__ inline void adam_direction(const Values& m, const Values& v, float correct, float epsilon,
                                      Values& direction) {
  unsigned least = ~0u;  // of twice each magnitude's bits, less one: zero then counts as large
  float most = 0.0f;
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    const float divisor = usual_sqrt(v[j]) * correct + epsilon;
    direction[j] = usual_quotient(m[j], divisor);
    least = min(least, min(2 * __float_as_uint(m[j]) - 1, 2 * __float_as_uint(v[j]) - 1));
    most += fabsf(m[j]) + divisor;
  }
  if (least >= 2 * __float_as_uint(0x1p-100f) && most <= 0x1p24f && epsilon >= 0x1p-40f && correct >= 1.0f) return;
#pragma unroll
  for (int j = 0; j < kRun; ++j) direction[j] = any_direction(m[j], v[j], correct, epsilon);
}

// Returns at least the magnitude of each w * shrink - stride * direction, at a third of their cost.
__device__ inline float bound_update(const Values& w, const Values& m, const Values& v, float correct, float epsilon,
                                     float shrink, float stride) {
  if (!(epsilon >= 0x1p-30f && correct <= 0x1p10f)) return kFloatMax;  // a flushed v would matter
  float largest = 0.0f, longest = 0.0f;
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    float x = v[j];
    asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
    x = fmaf(x, correct, epsilon);
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    x *= m[j];
    largest = fmaxf(largest, fabsf(fmaf(x, -stride, w[j] * shrink))), longest = fmaxf(longest, fabsf(x));
  }
  return largest + 0x1p-18f * (largest + longest * fabsf(stride)) + 0x1p-120f;
}
