// The statistics of a norm. While a warp has the rows, it can also write the result (in DENSE) and find its amax.
#include "layers/norm_rows.cuh"

extern "C" __global__ void __launch_bounds__(128)
    norm_forward(Size rows, Size cols, const void* x, const float* gamma, const float* beta, float epsilon, int rms,
                 int zero_centered, float2* stats, void* dense, float* amax) {
  const Size top = (Size(gridDim.x - 1 - blockIdx.x) * blockDim.x + threadIdx.x) / 32 * ROWS;
  const NormRows held(x, top, rows, cols, epsilon, rms, stats);
  if (DENSE == kAbsent && !MEASURE) return;

  float largest = 0.0f;
  held.normalize(gamma, beta, zero_centered, [&](int i, int r, Values& v) {
    if constexpr (DENSE != kAbsent) {
      if constexpr (DENSE != ROUND) round_run<ROUND>(v);
      Matrix<DENSE>{dense, rows, cols}.write(top + i, held.column(r), v);
    }
#pragma unroll
    for (int j = 0; j < kRun; ++j)
      largest = held.inside(r, j) && top + i < rows ? fmaxf(largest, fabsf(v[j])) : largest;
  });
  // Rounding is monotonic, so the amax of the rounded values is the rounded amax.
  if constexpr (MEASURE) block_raise_to<0>(amax, round_to<ROUND>(largest));
}
