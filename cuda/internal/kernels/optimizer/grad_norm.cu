// backend.GradNorm: a sum of squares for each chunk of each gradient, then their total in a fixed order.
#include "common/matrix.cuh"

constexpr int kThreads = 256, kRuns = 8;

// See chunkArgs. A chunk has at most kThreads * kRuns runs.
struct Chunk {
  const void* codes;
  const float* scale;
  Index count;
};

extern "C" __global__ void __launch_bounds__(kThreads) grad_squares(const Chunk* chunks, float* partials) {
  const Chunk chunk = chunks[blockIdx.x];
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
