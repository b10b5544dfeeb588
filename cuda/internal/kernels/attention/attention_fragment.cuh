// Matrices in registers are fragments, as tensor cores lay them out: value i of a thread lies in row
// own_row() + 8 * half_of(i) and in column own_column() + column_of(i).
#pragma once

#include "ptx/mma.cuh"

#define ATTENTION_INLINE __device__ __forceinline__

namespace attention {

using BF16 = unsigned short;
using Element = ELEMENT;

constexpr int kWidth = WIDTH, kTileRows = 64, kWarpgroupThreads = 128;
constexpr int kScores = kTileRows * kTileRows / kWarpgroupThreads;  // a thread's share of a step's scores
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr float kLog2E = 1.44269504088896341f, kLn2 = 0.693147180559945309f;

ATTENTION_INLINE int lane() { return threadIdx.x % 32; }
ATTENTION_INLINE int warp_row() { return threadIdx.x % kWarpgroupThreads / 32 * 16; }
ATTENTION_INLINE int own_row() { return warp_row() + lane() / 4; }
ATTENTION_INLINE int own_column() { return threadIdx.x % 4 * 2; }
ATTENTION_INLINE constexpr int half_of(int i) { return i / 2 % 2; }
ATTENTION_INLINE constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }

ATTENTION_INLINE float infinity() { return __uint_as_float(0x7f800000); }
ATTENTION_INLINE float score_scale() { return 1 / sqrtf(kWidth); }

// exponent_scale turns a dot product into a power of two.
ATTENTION_INLINE float exponent_scale() { return score_scale() * kLog2E; }

// row_sum adds over the four threads that share a row.
ATTENTION_INLINE float row_sum(float x) {
  x += __shfl_xor_sync(kWholeWarp, x, 1);
  return x + __shfl_xor_sync(kWholeWarp, x, 2);
}

template <int kCount>
ATTENTION_INLINE void clear(float (&values)[kCount]) {
#pragma unroll
  for (float& value : values) value = 0;
}

}  // namespace attention
