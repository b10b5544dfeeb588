// FP4 has no instructions before Blackwell. These spend mostly floating-point ones, which run at twice the rate of
// the integer ones. What they round is a product, so a NaN in it has no sign: it takes the largest code.
#pragma once
#include "common/formats.cuh"

// Adding this rounds a small number to a whole one, in the sum's last bits.
constexpr float kWholeNumbers = 0x1p23f;

// The width of the interval between FP4 values that holds a magnitude, times two.
template <int F>
__device__ inline float twice_interval(float magnitude) {
  return F == kE1M2 ? 1.0f : fmaxf(__uint_as_float(__float_as_uint(magnitude) & 0x7F800000u), 1.0f);
}

// The magnitude of the FP4 value nearest to y.
template <int F>
__device__ inline float nearest_fp4(float y) {
  const float magnitude = fminf(fabsf(y), Layout<F>::max), width = twice_interval<F>(magnitude);
  return fmaf(width, -kWholeNumbers / 2, fmaf(width, kWholeNumbers / 2, magnitude));
}

// Packs a run's codes, given those of its magnitudes. excess is what each of those has above its three bits.
template <typename Code>
__device__ inline unsigned pack_fp4(const float (&y)[kRun], unsigned excess, Code code) {
  unsigned magnitudes = 0, signs = 0;
#pragma unroll
  for (int j = kRun - 1; j >= 0; --j) {
    magnitudes = magnitudes * 16 + code(j);
    signs = __funnelshift_l(__float_as_uint(y[j]), signs, 4);
  }
  return magnitudes - excess * 0x11111111u | signs & 0x88888888u;
}

// In E2M1, a magnitude's code rises by 4 up to 2, by 2 more up to 4, and by 1 more up to 6. At most one of the three
// terms is not whole, so their sum is rounded once.
template <int F>
__device__ inline unsigned encode_fp4(const float (&y)[kRun]) {
  return pack_fp4(y, __float_as_uint(kWholeNumbers), [&](int j) {
    const float magnitude = fminf(fabsf(y[j]), Layout<F>::max);
    if (F == kE1M2) return __float_as_uint(fmaf(magnitude, 2.0f, kWholeNumbers));
    const auto part = [=](float from) { return __saturatef(fmaf(magnitude, 0.5f, -from / 2)); };
    return __float_as_uint(fmaf(part(2), 2.0f, fmaf(part(0), 4.0f, kWholeNumbers)) + part(4));
  });
}

// Returns a run of codes in BF16, given the BF16 of each magnitude's, in pairs.
__device__ inline uint4 look_up_fp4(unsigned codes, const unsigned (&table)[4]) {
  const auto four = [&](unsigned which, unsigned picks) {
    return __byte_perm(__byte_perm(table[0], table[1], which), __byte_perm(table[2], table[3], which), picks);
  };
  unsigned pairs[4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const unsigned picks = codes >> 16 * half & 0x7777;
    const unsigned signs = __byte_perm(codes << 4, codes, half ? 0x7362 : 0x5140) & 0x80808080u;
    const unsigned low = four(0x6420, picks), high = four(0x7531, picks) ^ signs;
    pairs[2 * half] = __byte_perm(low, high, 0x5140), pairs[2 * half + 1] = __byte_perm(low, high, 0x7362);
  }
  return {pairs[0], pairs[1], pairs[2], pairs[3]};
}
