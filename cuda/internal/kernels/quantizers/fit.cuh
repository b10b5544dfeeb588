// numeric.FitScale, for the blocks that cross a patch: each of its rows, with its neighbour's if the Width is 16.
#pragma once
#include "quantizers/scales.cuh"
#include "common/tile.cuh"

constexpr int kFitBelow = 1, kFitAbove = 6;

// Stores the blocks' scales, and sets what each row of the patch is multiplied by.
template <int Format, int Width, int F, bool Transposed>
__device__ inline void fit_scales(const Patch<F>& x, const Place<Transposed>& at, float global, unsigned char* stored,
                                  Values& factors) {
  const auto neighbours = [](float own) {
    return Width == kRun ? 0.0f : __shfl_xor_sync(kAllLanes, own, Place<Transposed>::kAcrossLane);
  };
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    Values v;
    x.rows[i].unpack(v);
    unsigned usual;
    const float amax = x.row_amax(i);
    factors[i] = block_scale<Format, kTwoLevel>(fmaxf(amax, neighbours(amax)), global, 0.0f, usual);
    unsigned best = usual;
    float least = __uint_as_float(0x7F800000u);
#pragma unroll 1
    for (int places = -kFitBelow; places <= kFitAbove; ++places) {
      const unsigned code = min(max(int(usual) + places, 1), 0x7E);
      const float step = decode<kE4M3>(code), factor = two_level_factor(step, global);
      float half = 0.0f;
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const float difference = decode<Format>(encode_small<Format>(v[j] * factor)) * step - v[j] * global;
        half += difference * difference;
      }
      const float total = half + neighbours(half);
      if (total < least) best = code, least = total, factors[i] = factor;
    }
    if (at.col % Width == 0 && at.holds(i, 0)) {
      stored[Index(at.row + i) * ((at.cols + Width - 1) / Width) + at.col / Width] = best;
    }
  }
}
