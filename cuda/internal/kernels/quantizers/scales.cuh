// The scale rules, as in internal/numeric/scale.go, and the history of delayed scaling.
#pragma once
#include "common/formats.cuh"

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

// numeric.TwoLevelFactor.
__device__ inline float two_level_factor(float stored, float global) {
  return fminf(1.0f / (stored * (1.0f / global)), kFloatMax);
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
    return two_level_factor(decode<kE4M3>(stored), global);
  } else if constexpr (Rule == kPowerOfTwo) {
    // scale_for with no division: subtracting the bits subtracts the exponents, and borrows if amax's mantissa is
    // larger.
    amax = fmaxf(amax, epsilon);
    const unsigned quotient = __float_as_uint(kLimit) + 0x3F800000u - __float_as_uint(amax);
    const unsigned code = amax == 0.0f || !finite(amax) ? 127 : min(quotient >> 23, 254u);
    stored = __float_as_uint(decode<kE8M0>(254 - code));
    return decode<kE8M0>(code);
  } else {
    const float scale = scale_for(amax, kLimit, epsilon, false);
    stored = __float_as_uint(1.0f / scale);
    return scale;
  }
}

// The block scales, in F, of a backend.Packed. A side is given as a shift, which is 31 for a whole axis.
template <int F>
struct BlockScales {
  const void* factors;
  int row_shift, col_shift;
  Size cols;

  __device__ float at(Size row, Size col) const {
    if constexpr (F == kAbsent) {
      return 1.0f;
    } else {
      return element<F>(factors, Index(row >> row_shift) * (((cols - 1) >> col_shift) + 1) + (col >> col_shift));
    }
  }
};
