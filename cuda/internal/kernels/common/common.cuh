// What every elementwise kernel shares: checks for non-finite values, and reductions.
#pragma once
#include "common/shared.cuh"

// A Size is a row, a column or a count of either. Keeping these to 32 bits saves most of an access's instructions.
typedef unsigned Size;
typedef long long Index;
typedef unsigned long long Seed;

constexpr unsigned kAllLanes = 0xFFFFFFFFu;
constexpr float kFloatMax = 3.402823466e38f;

// backend.Gradient's rule: overwrite, or add to what is there.
__device__ inline void put_gradient(float* at, float value, bool accumulate) { *at = accumulate ? *at + value : value; }

// Asks L2 for a line of global memory.
__device__ inline void prefetch_line(const void* at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

__device__ inline bool finite(float x) { return fabsf(x) <= kFloatMax; }

// Summing x * 0 finds a NaN or an Inf at one instruction a value: the sum is then NaN.
__device__ inline float probe(float sum, float x) { return fmaf(x, 0.0f, sum); }

__device__ inline void report(float probed, Control* control) {
  if (probed != probed) control->non_finite = 1;
}

// Clamps to [-limit, limit], and keeps NaN.
__device__ inline float saturate(float x, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(-limit));
  return x;
}

// Magnitudes order as their bits do, so their maximum is exact in any order of arrival.
__device__ inline void raise_to(float* amax, float magnitude) {
  atomicMax(reinterpret_cast<unsigned*>(amax), __float_as_uint(magnitude));
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

template <typename T, typename Op>
__device__ inline T warp_reduce(T value, Op op) {
#pragma unroll
  for (int mask = 16; mask > 0; mask /= 2) value = op(value, __shfl_xor_sync(kAllLanes, value, mask));
  return value;
}

// Gives every thread of a one-dimensional block the result, combined in a fixed order. Each use within a kernel takes
// a Slot of its own, which spares a barrier.
template <int Slot, typename T, typename Op>
__device__ inline T block_reduce(T value, T identity, Op op) {
  __shared__ T warps[32];
  value = warp_reduce(value, op);
  if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
  __syncthreads();
  return warp_reduce(threadIdx.x % 32 < blockDim.x / 32 ? warps[threadIdx.x % 32] : identity, op);
}

__device__ inline float warp_amax(float magnitude) {
  return __uint_as_float(__reduce_max_sync(kAllLanes, __float_as_uint(magnitude)));
}

// Folds the warp's largest magnitude into *amax, which will reach found without it. So most warps need no atomic.
__device__ inline void warp_raise_to(float* amax, float magnitude, float found) {
  magnitude = warp_amax(magnitude);
  if (threadIdx.x % 32 == 0 && magnitude > found) raise_to(amax, magnitude);
}

// Folds the block's largest magnitude into *amax.
template <int Slot>
__device__ inline void block_raise_to(float* amax, float magnitude) {
  magnitude = block_reduce<Slot>(magnitude, 0.0f, Max());
  if (threadIdx.x == 0) raise_to(amax, magnitude);
}
