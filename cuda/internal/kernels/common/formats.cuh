// Conversions between FP32 and the formats of package quant, bit for bit as Format.Encode and Format.Decode.
#pragma once
#include "common/common.cuh"

template <int F>
struct Layout {
  static constexpr int bits = F == kFP32 ? 32 : F == kBF16 || F == kFP16 ? 16 : F == kE2M1 || F == kE1M2 ? 4 : 8;
  // These two are for FP8 and FP4.
  static constexpr int mantissa = F == kE4M3 ? 3 : F == kE2M1 ? 1 : 2;
  static constexpr int bias = F == kE4M3 ? 7 : F == kE5M2 ? 15 : F == kE2M1 ? 1 : 0;
  static constexpr float max = F == kFP32   ? kFloatMax
                               : F == kBF16 ? 0x1.FEp127f
                               : F == kFP16 ? 65504.0f
                               : F == kE4M3 ? 448.0f
                               : F == kE5M2 ? 57344.0f
                               : F == kE2M1 ? 6.0f
                                            : 3.5f;
};

// Multiplying by this lines a small format's exponents, subnormals included, up with FP32's lowest.
template <int F>
__device__ inline float lowering() {
  return __uint_as_float(Layout<F>::bias == 0 ? 0x00400000u : Layout<F>::bias << 23);
}

// FP8 without hardware. Adding a number whose last bit weighs one step of the grid at |x| rounds onto that grid.
template <int F>
__device__ inline unsigned encode_fp8(float x) {
  typedef Layout<F> L;
  static_assert(L::bits == 8);
  const float magnitude = fminf(fabsf(x), L::max);
  const unsigned binade = max(__float_as_uint(magnitude) & 0x7F800000u, (128u - L::bias) << 23);
  const float anchor = __uint_as_float(binade + ((23u - L::mantissa) << 23));
  const unsigned code = __float_as_uint((magnitude + anchor - anchor) * lowering<F>()) >> (23 - L::mantissa);
  return x != x ? 0x7F : code | __float_as_uint(x) >> 31 << 7;
}

// Returns two codes, the first in the low bits. Not for FP32 or FP4.
template <int F>
__device__ inline unsigned encode_pair(float first, float second) {
  unsigned codes;
  if constexpr (F == kBF16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(codes) : "f"(second), "f"(first));
  } else if constexpr (F == kFP16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(codes) : "f"(second), "f"(first));
#if __CUDA_ARCH__ >= 890
  } else if constexpr (F == kE4M3 || F == kE5M2) {
    unsigned short pair;
    if constexpr (F == kE4M3) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    } else {
      asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
    }
    codes = pair;
#endif
  } else {
    codes = encode_fp8<F>(first) | encode_fp8<F>(second) << 8;
  }
  return codes;
}

// encode_pair for BF16, which saturates instead of overflowing.
__device__ inline unsigned encode_finite_bf16(float first, float second) {
  unsigned codes;
  asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(codes) : "f"(second), "f"(first));
  return codes;
}

// Takes a code from the low bits, whatever lies above them.
template <int F>
__device__ inline float decode(unsigned code) {
  typedef Layout<F> L;
  if constexpr (F == kFP32 || F == kBF16) {
    return __uint_as_float(code << (32 - L::bits));
  } else if constexpr (F == kFP16 || F == kE5M2) {
    float value;  // E5M2 is the upper half of FP16.
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<unsigned short>(code << (16 - L::bits))));
    return value;
  } else if constexpr (F == kE8M0) {
    code &= 0xFF;
    return __uint_as_float(code == 0xFF ? 0x7FFFFFFFu : max(code << 23, 0x00400000u));
  } else {
    const unsigned magnitude = code & ((1u << (L::bits - 1)) - 1);
    const float lowered = __uint_as_float(code >> (L::bits - 1) << 31 | magnitude << (23 - L::mantissa));
    if (F == kE4M3 && magnitude == 0x7F) return __uint_as_float(0x7FFFFFFFu);
    return lowered * __uint_as_float((254u - L::bias) << 23);
  }
}

template <int F>
__device__ inline void decode_pair(unsigned codes, float& first, float& second) {
#if __CUDA_ARCH__ >= 890
  if constexpr (F == kE4M3) {
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(codes) : "h"(static_cast<unsigned short>(codes)));
    return decode_pair<kFP16>(codes, first, second);
  }
#endif
  first = decode<F>(codes);
  second = decode<F>(codes >> Layout<F>::bits);
}

template <int F>
__device__ inline float round_to(float x) {
  if constexpr (F == kFP32) {
    return x;
  } else {
    return decode<F>(encode_pair<F>(x, 0.0f));
  }
}

// One element of an array of a format of 8 bits or more.
template <int F>
__device__ inline float element(const void* values, Index at) {
  __builtin_assume(__isGlobal(values));
  if constexpr (Layout<F>::bits == 32) {
    return static_cast<const float*>(values)[at];
  } else if constexpr (Layout<F>::bits == 16) {
    return decode<F>(static_cast<const unsigned short*>(values)[at]);
  } else {
    return decode<F>(static_cast<const unsigned char*>(values)[at]);
  }
}

// Rounds a value into an array of FP32 or BF16.
template <int F>
__device__ inline void put_element(void* values, Index at, float x) {
  if constexpr (F == kFP32) {
    static_cast<float*>(values)[at] = x;
  } else {
    static_cast<unsigned short*>(values)[at] = encode_pair<F>(x, 0.0f);
  }
}
