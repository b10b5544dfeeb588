// The statistics of a norm. A warp holds ROWS rows, in RUNS runs a lane each. While they are there, the kernel can also
// write the result (in DENSE) and find its amax; the rows then share one read of gamma and beta.
#include "layers/norm.cuh"

constexpr int kUnroll = RUNS <= 16 ? RUNS : 1;

extern "C" __global__ void __launch_bounds__(128)
    norm_forward(Size rows, Size cols, const void* x, const float* gamma, const float* beta, float epsilon, int rms,
                 int zero_centered, float2* stats, void* dense, float* amax) {
  const Size top = (Size(gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x) / 32 * ROWS;
  const auto column = [](int run) { return Size(run * 32 + threadIdx.x % 32) * kRun; };
  const auto inside = [&](int run, int j) { return run < RUNS - 1 || within(column(run), j, cols); };
  Run<X_FORMAT> runs[ROWS][RUNS];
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
  float2 own[ROWS];
#pragma unroll
  for (int i = 0; i < ROWS; ++i) {
    // Summing differences from the first element keeps a constant row exact, and a large offset out of the sum.
    Values first;
    runs[i][0].unpack(first);
    const float origin = __shfl_sync(kAllLanes, first[0], 0);
    const float offset = mean_of(i, [&](float v, float sum) { return sum + (v - origin); });
    const float mean = rms ? 0.0f : origin + offset;
    const float variance = mean_of(i, [&](float v, float sum) { return fmaf(v - mean, v - mean, sum); });
    own[i] = make_float2(mean, rsqrtf(variance + epsilon));
    if (threadIdx.x % 32 == 0 && top + i < rows) stats[top + i] = own[i];
  }
  if (DENSE == kAbsent && !MEASURE) return;

  float largest = 0.0f;
#pragma unroll kUnroll
  for (int r = 0; r < RUNS; ++r) {
    const Affine affine(gamma, beta, zero_centered, column(r), cols);
#pragma unroll
    for (int i = 0; i < ROWS; ++i) {
      Values v;
      runs[i][r].unpack(v);
      affine.apply(v, own[i]);
      if constexpr (DENSE != kAbsent) {
        if constexpr (DENSE != ROUND) round_run<ROUND>(v);
        Matrix<DENSE>{dense, rows, cols}.write(top + i, column(r), v);
      }
#pragma unroll
      for (int j = 0; j < kRun; ++j) largest = inside(r, j) && top + i < rows ? fmaxf(largest, fabsf(v[j])) : largest;
    }
  }
  // Rounding is monotonic, so the amax of the rounded values is the rounded amax.
  if constexpr (MEASURE) block_raise_to<0>(amax, round_to<ROUND>(largest));
}
