// ROWS rows of a norm's input, in X_FORMAT, which a warp holds in RUNS runs a lane each.
#pragma once
#include "layers/norm.cuh"

constexpr int kUnroll = RUNS <= 16 ? RUNS : 1;

struct NormRows {
  const Size top, rows, cols;
  Run<X_FORMAT> runs[ROWS][RUNS];
  float2 stats[ROWS];

  __device__ static Size column(int run) { return Size(run * 32 + threadIdx.x % 32) * kRun; }
  __device__ bool inside(int run, int j) const { return run < RUNS - 1 || within(column(run), j, cols); }

  // Loads the rows, and writes their statistics.
  __device__ __forceinline__ NormRows(const void* x, Size top, Size rows, Size cols, float epsilon, bool rms,
                                      float2* all_stats)
      : top(top), rows(rows), cols(cols) {
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
#pragma unroll kUnroll
      for (int r = 0; r < RUNS; ++r) runs[i][r] = Matrix<X_FORMAT>{x, rows, cols}.load(top + i, column(r));
    }
    const float share = 1.0f / float(cols);
    const auto mean_of = [&](int i, auto add) {
      float sum = 0.0f;
#pragma unroll kUnroll
      for (int r = 0; r < RUNS; ++r) {
        Values v;
        runs[i][r].unpack(v);
#pragma unroll
        for (int j = 0; j < kRun; ++j) sum = inside(r, j) ? add(v[j], sum) : sum;
      }
      return warp_reduce(sum, Sum()) * share;
    };
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      // Summing differences from the first element keeps a constant row exact, and a large offset out of the sum.
      Values first;
      runs[i][0].unpack(first);
      const float origin = __shfl_sync(kAllLanes, first[0], 0);
      const float mean = rms ? 0.0f : origin + mean_of(i, [&](float v, float sum) { return sum + (v - origin); });
      const float variance = mean_of(i, [&](float v, float sum) { return fmaf(v - mean, v - mean, sum); });
      stats[i] = make_float2(mean, rsqrtf(variance + epsilon));
      if (threadIdx.x % 32 == 0 && top + i < rows) all_stats[top + i] = stats[i];
      // Unpacking again is cheaper than the spills, if the compiler kept every row as floats.
#pragma unroll kUnroll
      for (int r = 0; r < RUNS && X_FORMAT != kFP32; ++r) {
#pragma unroll
        for (unsigned& word : runs[i][r].words) asm volatile("prmt.b32 %0, %0, %0, 0x3210;" : "+r"(word));
      }
    }
  }

  // Calls visit(i, run, values) with each run of the result. The rows share one read of gamma and beta.
  template <typename Visit>
  __device__ __forceinline__ void normalize(const float* gamma, const float* beta, bool zero_centered,
                                            Visit visit) const {
#pragma unroll kUnroll
    for (int r = 0; r < RUNS; ++r) {
      const Affine affine(gamma, beta, zero_centered, column(r), cols);
#pragma unroll
      for (int i = 0; i < ROWS; ++i) {
        Values v;
        runs[i][r].unpack(v);
        affine.apply(v, stats[i]);
        visit(i, r, v);
      }
    }
  }
};
