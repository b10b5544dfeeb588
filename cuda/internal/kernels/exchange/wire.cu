// The kernels around an exchange of FP8 gradients: backend.Recode and backend.SumShards.
#include "common/matrix.cuh"
#include "quantizers/scales.cuh"

// A piece of a gradient has at most kThreads * kRuns runs.
constexpr int kThreads = 256, kRuns = 8;

// A piece to a block. On the way back nothing reads the old scale, so one block may replace it.
extern "C" __global__ void __launch_bounds__(kThreads) recode(const WireArgs* pieces, int back, float headroom) {
  const WireArgs piece = pieces[blockIdx.x];
  const float shared = scale_for(piece.scale[1], Layout<kE4M3>::max, 0.0f, true);
  const Matrix<kE4M3> from{back ? piece.wire : piece.codes, 1, piece.count};
  const Matrix<kE4M3> to{back ? piece.codes : piece.wire, 1, piece.count};
  const auto start = [](int r) { return (r * kThreads + threadIdx.x) * kRun; };
  Run<kE4M3> runs[kRuns];
#pragma unroll
  for (int r = 0; r < kRuns; ++r) runs[r] = from.load(0, start(r));
  if (!back) {
    const float factor = piece.scale[0] * shared;
#pragma unroll
    for (int r = 0; r < kRuns; ++r) {
      Values v;
      runs[r].unpack(v);
      scale_run(v, factor);
      runs[r] = Run<kE4M3>::of(v);
    }
  } else if (piece.first && threadIdx.x == 0) {
    piece.scale[0] = headroom / shared;
  }
#pragma unroll
  for (int r = 0; r < kRuns; ++r) to.store(0, start(r), runs[r]);
}

// A run of columns to a thread.
extern "C" __global__ void __launch_bounds__(kThreads)
    sum_shards(Size rows, Size cols, const void* in, void* out, float headroom) {
  const Size col = (blockIdx.x * kThreads + threadIdx.x) * kRun;
  Values totals = {};
#pragma unroll 4
  for (Size row = 0; row < rows; ++row) {
    Values v;
    Matrix<kE4M3>{in, rows, cols}.read(row, col, v);
    add_run(totals, v);
  }
  scale_run(totals, 1.0f / headroom);
  Matrix<kE4M3>{out, 1, cols}.write(0, col, totals);
}
