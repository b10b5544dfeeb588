// What both ways of listing a group's outliers need.
#pragma once
#include "common/matrix.cuh"

// The sum over this lane and those below it.
__device__ inline unsigned warp_prefix_sum(unsigned count) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const unsigned below = __shfl_up_sync(kAllLanes, count, step);
    if (threadIdx.x % 32 >= step) count += below;
  }
  return count;
}

// The BF16 code of what clamping removes from an outlier.
__device__ inline unsigned short residual_of(float value, float low, float high) {
  return encode_pair<kBF16>(saturate(value - (value < low ? low : high), Layout<kBF16>::max), 0.0f);
}
