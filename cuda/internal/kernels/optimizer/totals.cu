// The end of the gradients' norm: one block, which sums in FP64 in a fixed order.
#include "common/common.cuh"

__device__ inline double total_of(const float* values, Index count) {
  double sum = 0.0;
#pragma unroll 8
  for (Index i = threadIdx.x; i < count; i += blockDim.x) sum += values[i];
  return block_reduce<0>(sum, 0.0, Sum());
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
