// backend.Reduce of a source that is rounded to ROUND: its sums, or with MAX its maxima. An axis is cut into parts of
// a given length, and each leaves a result of its own. The order depends on the shape alone.
#include "elementwise/source.cuh"

struct Combine {
  __device__ static float identity() { return MAX ? __uint_as_float(0xFF800000u) : 0.0f; }
  __device__ float operator()(float a, float b) const { return MAX ? greatest(a, b) : a + b; }

  // Folds a run into totals, element by element.
  __device__ void absorb(Values& totals, const Source& source, Size row, Size col) const {
    Values v;
    source.load(row, col).evaluate(v);
    round_run<ROUND>(v);
#pragma unroll
    for (int j = 0; j < kRun; ++j)
      totals[j] = within(col, j, source.extent.cols) ? (*this)(totals[j], v[j]) : totals[j];
  }
};

// out is rows x parts. A part has that many lanes of a warp: a power of two.
extern "C" __global__ void __launch_bounds__(256)
    reduce_across(SOURCE_PARAMETERS, Size length, Size parts, Size lanes, float* out) {
  const Source source{SOURCE_ARGUMENTS};
  const Index task = (Index(blockIdx.x) * blockDim.x + threadIdx.x) / lanes;
  const bool working = task < Index(rows) * parts;
  const Size row = task / parts, first = task % parts * length, end = working ? min(first + length, cols) : 0;
  Values totals;
#pragma unroll
  for (float& total : totals) total = Combine::identity();
#pragma unroll 2
  for (Size col = first + threadIdx.x % lanes * kRun; col < end; col += lanes * kRun) {
    Combine().absorb(totals, source, row, col);
  }
  float total = totals[0];
#pragma unroll
  for (int j = 1; j < kRun; ++j) total = Combine()(total, totals[j]);
  for (Size mask = lanes / 2; mask > 0; mask /= 2) total = Combine()(total, __shfl_xor_sync(kAllLanes, total, mask));
  if (working && threadIdx.x % lanes == 0) out[task] = total;
}

// out is parts x cols. A block takes one part of blockDim.x runs, whose rows it deals out along y.
extern "C" __global__ void __launch_bounds__(256) reduce_down(SOURCE_PARAMETERS, Size length, Size across, float* out) {
  __shared__ float shared[kRun][256];
  const Source source{SOURCE_ARGUMENTS};
  const Size part = blockIdx.x / across, col = (blockIdx.x % across * blockDim.x + threadIdx.x) * kRun;
  const Size thread = threadIdx.y * blockDim.x + threadIdx.x, end = col < cols ? min((part + 1) * length, rows) : 0;
  Values totals;
#pragma unroll
  for (float& total : totals) total = Combine::identity();
#pragma unroll 2
  for (Size row = part * length + threadIdx.y; row < end; row += blockDim.y) Combine().absorb(totals, source, row, col);
  for (Size half = blockDim.y / 2; half > 0; half /= 2) {
#pragma unroll
    for (int j = 0; j < kRun && threadIdx.y >= half && threadIdx.y < 2 * half; ++j) shared[j][thread] = totals[j];
    __syncthreads();
#pragma unroll
    for (int j = 0; j < kRun && threadIdx.y < half; ++j) {
      totals[j] = Combine()(totals[j], shared[j][thread + half * blockDim.x]);
    }
  }
#pragma unroll
  for (int j = 0; j < kRun; ++j) {
    if (threadIdx.y == 0 && col + j < cols) out[Index(part) * cols + col + j] = totals[j];
  }
}
