// backend.GradNorm: a sum of squares for each chunk of each gradient, then their total in a fixed order.
#include "common/matrix.cuh"

// A chunk has at most kThreads * kRuns runs.
constexpr int kThreads = 256, kRuns = 8;

extern "C" __global__ void __launch_bounds__(kThreads) grad_squares(const ChunkArgs* chunks, float* partials) {
  const ChunkArgs chunk = chunks[blockIdx.x];
  const float scale = chunk.scale ? *chunk.scale : 1.0f;
  Run<FORMAT> runs[kRuns];
#pragma unroll
  for (int r = 0; r < kRuns; ++r) {
    runs[r] = Matrix<FORMAT>(chunk.codes, 1, chunk.count).load(0, (r * kThreads + threadIdx.x) * kRun);
  }
  float sum = 0.0f;
#pragma unroll
  for (int r = 0; r < kRuns; ++r) {
    Values v;
    runs[r].unpack(v);
    scale_run(v, scale);
#pragma unroll
    for (int j = 0; j < kRun; ++j) sum = fmaf(v[j], v[j], sum);
  }
  sum = block_reduce<0>(sum, 0.0f, Sum());
  if (threadIdx.x == 0) partials[blockIdx.x] = sum;
}
