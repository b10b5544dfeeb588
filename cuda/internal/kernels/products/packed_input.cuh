// The first factor of packed_product.cu: a source of DEPTH columns, perhaps under a NORM, as rows of BF16. An FP32
// value is cut into three terms of 8 bits each, which add up to it exactly. So tensor cores lose nothing of it.
#pragma once
#include "elementwise/source.cuh"
#include "layers/norm.cuh"
#include "products/packed_codes.cuh"

constexpr int kThreads = 32 * WARPS, kTerms = A_FORMAT == kFP32 ? 3 : 1;
// A term's row has zeros up to the end of its step, and one run more, which keeps neighbouring rows in different
// banks. With kGuards, that run has what multiplies the row's results: see backend.HugeShift.
constexpr int kPitch = kSteps * kStep / kRun + 1, kOwnRuns = (kPitch - 1 + kThreads - 1) / kThreads;
constexpr bool kGuards = A_FORMAT == kBF16 && B_FORMAT != kBF16;

#define NORM_PARAMETERS const float *gamma, const float *beta, float epsilon, int rms, int zero_centered, float2 *stats

// The whole block writes the terms of one row. It writes the norm's statistics if stats is not null.
__device__ __forceinline__ void stage_row(uint4* terms, const Source& source, Size row, NORM_PARAMETERS) {
  const auto column = [](int r) { return Size(r * kThreads + threadIdx.x) * kRun; };
  Loaded loaded[kOwnRuns];
#pragma unroll
  for (int r = 0; r < kOwnRuns; ++r) loaded[r] = source.load(row, column(r));
  Values x[kOwnRuns];
#pragma unroll
  for (int r = 0; r < kOwnRuns; ++r) loaded[r].evaluate(x[r]);

  if constexpr (NORM) {
    const Affine first(gamma, beta, zero_centered, column(0), DEPTH);  // under way during the sums
    const auto sum_of = [&](auto term) {
      float sum = 0.0f;
#pragma unroll
      for (int i = 0; i < kOwnRuns * kRun; ++i) sum += column(i / kRun) < DEPTH ? term(x[i / kRun][i % kRun]) : 0.0f;
      return sum;
    };
    const float mean = rms ? 0.0f : block_reduce<0>(sum_of([](float v) { return v; }), 0.0f, Sum()) / DEPTH;
    const float squares = block_reduce<1>(sum_of([=](float v) { return (v - mean) * (v - mean); }), 0.0f, Sum());
    const float2 found = make_float2(mean, rsqrtf(squares * (1.0f / DEPTH) + epsilon));
    if (stats && threadIdx.x == 0) stats[row] = found;
#pragma unroll
    for (int r = 0; r < kOwnRuns; ++r)
      (r == 0 ? first : Affine(gamma, beta, zero_centered, column(r), DEPTH)).apply(x[r], found);
  }

  if constexpr (kGuards) {
    float amax = 0.0f;
#pragma unroll
    for (int r = 0; r < kOwnRuns; ++r) amax = column(r) < DEPTH ? run_amax(x[r], amax) : amax;
    const bool huge = block_reduce<2>(amax, 0.0f, Max()) > __uint_as_float((127 + kHugeExponent) << 23);
#pragma unroll
    for (int r = 0; r < kOwnRuns && huge; ++r) scale_run(x[r], __uint_as_float((127 - kHugeShift) << 23));
    if (threadIdx.x == 0) terms[kPitch - 1].x = (127 + (huge ? kHugeShift : 0)) << 23;
  }

#pragma unroll
  for (int r = 0; r < kOwnRuns; ++r) {
    if (column(r) >= kSteps * kStep) break;
    if constexpr (ROUND == kBF16 || A_FORMAT == kBF16) round_run<kBF16>(x[r]);
#pragma unroll
    for (int term = 0; term < kTerms; ++term) {
      const auto pair = [&](int i) {
        return __byte_perm(__float_as_uint(x[r][element_of_pair(i, 0)]), __float_as_uint(x[r][element_of_pair(i, 1)]),
                           0x7632);
      };
      terms[term * kPitch + column(r) / kRun] =
          column(r) < DEPTH ? make_uint4(pair(0), pair(1), pair(2), pair(3)) : uint4{};
#pragma unroll
      for (float& value : x[r]) value -= __uint_as_float(__float_as_uint(value) & 0xFFFF0000u);
    }
  }
}
