// The statistics of a norm, a row to a warp, with the row held in RUNS runs a lane. While it is there, the kernel can
// also write the result (in DENSE) and find its amax.
#include "norm.cuh"

constexpr int kUnroll = RUNS <= 16 ? RUNS : 1;

extern "C" __global__ void __launch_bounds__(256)
    norm_forward(Index rows, Index cols, const void* x, const float* scale, const float* gamma, const float* beta,
                 float epsilon, int rms, int zero_centered, float2* stats, void* dense, float* amax) {
  const Index row = (Index(gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x) / 32;
  const auto column = [](int run) { return Index(run * 32 + threadIdx.x % 32) * kRun; };
  Run<X_FORMAT> runs[RUNS];
#pragma unroll kUnroll
  for (int r = 0; r < RUNS; ++r) runs[r] = Matrix<X_FORMAT>{x, rows, cols}.load(row, column(r));
  const auto read = [&](int r, Values& v) {
    runs[r].unpack(v);
    if constexpr (SCALED) scale_run(v, *scale);
  };
  const auto mean_of = [&](auto term) {
    float sum = 0.0f;
#pragma unroll kUnroll
    for (int r = 0; r < RUNS; ++r) {
      Values v;
      read(r, v);
#pragma unroll
      for (int j = 0; j < kRun; ++j) sum += within(column(r), j, cols) ? term(v[j]) : 0.0f;
    }
    return warp_reduce(sum, Sum()) / float(cols);
  };
  // Summing differences from the first element keeps a constant row exact, and a large offset out of the sum.
  Values first;
  read(0, first);
  const float origin = __shfl_sync(kAllLanes, first[0], 0);
  const float mean = rms ? 0.0f : origin + mean_of([&](float v) { return v - origin; });
  const float variance = mean_of([&](float v) { return (v - mean) * (v - mean); });
  const float2 own = make_float2(mean, 1.0f / sqrtf(variance + epsilon));
  if (threadIdx.x % 32 == 0 && row < rows) stats[row] = own;
  if (DENSE == kAbsent && !amax) return;

  float largest = 0.0f;
#pragma unroll kUnroll
  for (int r = 0; r < RUNS; ++r) {
    Values v;
    read(r, v);
    Affine(gamma, beta, zero_centered, column(r), cols).apply(v, own);
    if constexpr (DENSE != kAbsent) {
      if constexpr (DENSE != ROUND) round_run<ROUND>(v);
      Matrix<DENSE>{dense, rows, cols}.write(row, column(r), v);
    }
#pragma unroll
    for (int j = 0; j < kRun; ++j) largest = fmaxf(largest, within(column(r), j, cols) ? fabsf(v[j]) : 0.0f);
  }
  // Rounding is monotonic, so the amax of the rounded values is the rounded amax.
  if (amax) block_raise_to<0>(amax, row < rows ? round_to<ROUND>(largest) : 0.0f);
}
