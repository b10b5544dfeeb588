// The kernels that end in one number. Each is one block, and sums in FP64 in a fixed order.
#include "common/common.cuh"

__device__ inline double total_of(const float* values, Index count) {
  double sum = 0.0;
#pragma unroll 8
  for (Index i = threadIdx.x; i < count; i += blockDim.x) sum += values[i];
  return block_reduce<0>(sum, 0.0, Sum());
}

extern "C" __global__ void __launch_bounds__(1024) mean(const float* values, Index count, float* out) {
  const double total = total_of(values, count);
  if (threadIdx.x == 0) *out = total / double(count);
}

// reference.FinishGradNorm.
extern "C" __global__ void __launch_bounds__(1024)
    grad_norm_finish(const float* squares, Index count, float scale, float clip, Control* control) {
  const float norm = sqrtf(float(total_of(squares, count))) * scale;
  if (threadIdx.x != 0) return;
  control->grad_norm = norm;
  control->grad_factor = clip > 0.0f ? scale * saturate(clip / (norm + 1e-6f), 1.0f) : scale;
  if (!finite(norm)) control->non_finite = 1;
}
