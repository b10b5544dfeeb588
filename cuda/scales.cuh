// The scale rules, as in internal/numeric/scale.go, and the history of delayed scaling.
#pragma once
#include "formats.cuh"

enum ScaleRule { kExact, kPowerOfTwo, kMXUp, kMXDown, kTwoLevel, kQuantile };

// numeric.History. The earlier steps' amaxes follow the pending one.
struct History {
  float scale, updates, pending;
};

__device__ inline float scale_for(float amax, float limit, float epsilon, bool power_of_two) {
  amax = fmaxf(amax, epsilon);
  if (amax == 0.0f || !finite(amax)) return 1.0f;
  const float scale = fminf(limit / amax, kFloatMax);
  if (power_of_two) return __uint_as_float(max(__float_as_uint(scale) & 0x7F800000u, 0x00400000u));
  return fmaxf(scale, 0x1p-127f);
}

// Returns what a block's values are multiplied by, and sets the code of the factor that undoes it.
template <int F, int Rule>
__device__ inline float block_scale(float amax, float global, float epsilon, unsigned& stored) {
  constexpr float kLimit = Layout<F>::max, kInverse = 1.0f / kLimit;
  if constexpr (Rule == kMXUp) {
    const unsigned bits = __float_as_uint(amax * kInverse);
    stored = bits <= 0x00400000u ? 0 : min((bits + 0x7FFFFFu) >> 23, 0xFEu);
    return decode<kE8M0>(254 - stored);
  } else if constexpr (Rule == kMXDown) {
    const unsigned headroom = (__float_as_uint(kLimit) >> 23) - 127;
    stored = finite(amax) ? max(__float_as_uint(amax) >> 23, headroom) - headroom : 0xFF;
    return decode<kE8M0>(254 - stored);  // 0xFF, NaN, wraps to itself
  } else if constexpr (Rule == kTwoLevel) {
    stored = encode_pair<kE4M3>(amax * (global * kInverse), 0.0f);
    return fminf(1.0f / (decode<kE4M3>(stored) * (1.0f / global)), kFloatMax);
  } else {
    const float scale = scale_for(amax, kLimit, epsilon, Rule == kPowerOfTwo);
    stored = __float_as_uint(1.0f / scale);
    return scale;
  }
}

// The block scales of a backend.Packed. A side is given as a shift, which is 62 for a whole axis.
struct BlockScales {
  const void* factors;
  int format, row_shift, col_shift;
  Index cols;

  __device__ float at(Index row, Index col) const {
    if (!factors) return 1.0f;
    const Index i = (row >> row_shift) * (((cols - 1) >> col_shift) + 1) + (col >> col_shift);
    return format == kFP32   ? element<kFP32>(factors, i)
           : format == kE8M0 ? element<kE8M0>(factors, i)
                             : element<kE4M3>(factors, i);
  }
};
