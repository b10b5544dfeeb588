// What the formulas of package expr call, beyond CUDA's own functions.
#pragma once
#include "common/formats.cuh"

__device__ inline float least(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

__device__ inline float greatest(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

// These three are long, and a tile would hold 64 copies of each.
__device__ __noinline__ inline float power(float a, float b) { return powf(a, b); }
__device__ __noinline__ inline float sine(float a) { return sinf(a); }
__device__ __noinline__ inline float cosine(float a) { return cosf(a); }

__device__ inline float quick_tanh(float a) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(a));
  return a;
}

// (1 + tanh(a/2)) / 2 would be one instruction less, but loses all of a small result.
__device__ inline float quick_sigmoid(float a) {
  a *= -1.442695041f;
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  a += 1.0f;
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}
