// numeric.FitScale, for the blocks that cross a patch: each of its rows, with its neighbour's if the Width is 16.
#pragma once
#include "quantizers/scales.cuh"
#include "common/tile.cuh"

constexpr int kFitBelow = 1, kFitAbove = 6;

// Stores the blocks' scales, and sets what each row of the patch is multiplied by, and then its codes.
template <int Format, int Width, int F, bool Transposed>
__device__ inline void fit_scales(const Patch<F>& x, const Place<Transposed>& at, float global, unsigned char* stored,
                                  Values& factors, Values& steps) {
  const auto neighbours = [](float own) {
    return Width == kRun ? 0.0f : __shfl_xor_sync(kAllLanes, own, Place<Transposed>::kAcrossLane);
  };
  // Each candidate's value and factor, by its code before that is clamped.
  constexpr int kCodes = 0x80 + kFitBelow + kFitAbove;
  __shared__ float2 candidates[kCodes];
  const auto code_at = [](int entry) { return min(max(entry - kFitBelow, 1), 0x7E); };
  if (threadIdx.x < kCodes) {
    const float step = decode<kE4M3>(code_at(threadIdx.x));
    candidates[threadIdx.x] = {step, two_level_factor(step, global)};
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    Values v, wanted;
    x.rows[i].unpack(v);
#pragma unroll
    for (int j = 0; j < kRun; ++j) wanted[j] = fabsf(v[j] * global);
    unsigned usual;
    const float amax = x.row_amax(i);
    factors[i] = block_scale<Format, kTwoLevel>(fmaxf(amax, neighbours(amax)), global, 0.0f, usual);
    int best = -1;
    float least = __uint_as_float(0x7F800000u);
#pragma unroll 2
    for (int place = 0; place <= kFitBelow + kFitAbove; ++place) {
      const float2 candidate = candidates[(usual & 0x7F) + place];
      float half;
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        // The product of two codes is exact, so fusing it changes nothing.
        const float difference = fmaf(nearest_fp4<Format>(v[j] * candidate.y), candidate.x, -wanted[j]);
        half = j == 0 ? difference * difference : half + difference * difference;
      }
      const float total = Width == kRun ? half : half + neighbours(half);
      if (total < least) best = place, least = total;
    }
    if (best >= 0) factors[i] = candidates[usual + best].y, usual = code_at(usual + best);
    steps[i] = decode<kE4M3>(usual);
    if (at.col % Width == 0 && at.holds(i, 0)) {
      stored[Index(at.row + i) * ((at.cols + Width - 1) / Width) + at.col / Width] = usual;
    }
  }
}
