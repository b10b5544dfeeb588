// backend.Estimate: the differentiable gradient estimator, for a weight in WEIGHT that was rounded to ROUND and cast to
// FORMAT. PULL says that pull is not zero. A run to a thread.
#include "common/rounding.cuh"
#include "quantizers/scales.cuh"

// How far |y| lies above the lower end of its interval, in halves of that: from 0 to 2.
__device__ inline float halves_above(float y) {
  constexpr float kLimit = Layout<FORMAT>::max;
  const float magnitude = fminf(fabsf(y), kLimit), width = 0.5f * twice_interval<FORMAT>(magnitude);
  const float per_width = __uint_as_float(0x7F000000u - __float_as_uint(width));
  const float low = fminf(floorf(magnitude * per_width) * width, kLimit - width);
  return 2.0f * (magnitude - low) * per_width;
}

// fp4.Slope. The result is rounded to BF16, so the hardware's logarithm and exponential are enough.
__device__ inline float slope(float y, float k, float cap) {
  const float distance = fabsf(halves_above(y) - 1.0f);
  const float power = k == 1.0f ? 1.0f : __powf(distance, 1.0f / k - 1.0f);
  return y != y ? 0.0f : round_to<kBF16>(fminf(power * (1.0f / k), cap));
}

// numeric.Offset. NaN counts as the largest value, which is on the grid.
__device__ inline float offset(float y) {
  const float above = halves_above(y), nearest = above > 1.0f ? above - 2.0f : above;
  return y < 0.0f ? -nearest : nearest;
}

extern "C" __global__ void __launch_bounds__(256)
    estimate(Size rows, Size cols, const float* grad, const void* weight, const float* weight_scale,
             const void* factors, int row_shift, int col_shift, const float* scale, float k, float cap, float pull,
             float* out, int accumulate) {
  const Index run = Index(blockIdx.x) * blockDim.x + threadIdx.x, across = (cols + kRun - 1) / kRun;
  const Size row = run / across, col = run % across * kRun;
  if (row >= rows) return;
  const BlockScales<FACTORS> blocks = {factors, row_shift, col_shift, cols};
  Values g, w, sum;
  Matrix<kFP32>{grad, rows, cols}.read(row, col, g);
  Matrix<WEIGHT>{weight, rows, cols}.read(row, col, w);
  Matrix<kFP32>{out, accumulate ? rows : 0, cols}.read(row, col, sum);
  if (weight_scale) scale_run(w, *weight_scale);
  round_run<ROUND>(w);
  const float tensor = scale ? *scale : 1.0f, shared = blocks.at(row, col);
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    const float block = col_shift == 0 ? blocks.at(row, min(col + j, cols - 1)) : shared;
    const float y = w[j] / (block * tensor), estimated = g[j] * slope(y, k, cap);
    g[j] = PULL ? estimated + pull * offset(y) * fabsf(g[j]) : estimated;
  }
  if (accumulate) add_run(g, sum);
  Matrix<kFP32>{out, rows, cols}.write(row, col, g);
}
