// Adds up, in a fixed order, the partial sums that kernels have left for the gradients of biases and gains. Each
// gradient has as many blocks as the widest needs.
#include "quantizers/column_sums.cuh"

// A warp's sum of every kWarps-th tile of rows, in four columns a thread. The partials have a row for every Step rows.
template <int Step>
__device__ inline float4 sum_tiles(const SumsArgs& job, Size col) {
  const auto add = [](float4& sum, float4 v) { sum.x += v.x, sum.y += v.y, sum.z += v.z, sum.w += v.w; };
  const auto load = [&](Size row) {
    return *reinterpret_cast<const float4*>(job.partials + ColumnSums::partial_at<Step>(row, col, job.cols));
  };
  float4 sum = {};
#pragma unroll 4
  for (Size top = threadIdx.x / 32 * kTile; top < job.rows; top += ColumnSums::kWarps * kTile) {
    float4 tile = load(top);
#pragma unroll
    for (int row = Step; row < kTile; row += Step) add(tile, top + row < job.rows ? load(top + row) : float4{});
    add(sum, tile);
  }
  return sum;
}

// For column_sums.cuh. A block takes a column of tiles.
extern "C" __global__ void __launch_bounds__(kTileThreads) column_sums(const SumsArgs* jobs, Size blocks) {
  __shared__ __align__(16) ColumnSums::TileRow warp_sums[ColumnSums::kWarps];
  const SumsArgs job = jobs[blockIdx.x / blocks];
  const Size first = blockIdx.x % blocks * kTile, own = threadIdx.x % 32 * 4;
  if (first >= job.cols) return;
  *reinterpret_cast<float4*>(&warp_sums[threadIdx.x / 32][own]) =
      job.step == kTile ? sum_tiles<kTile>(job, first + own) : sum_tiles<Place<false>::kWarpRows>(job, first + own);
  __syncthreads();
  if (threadIdx.x < kTile && first + threadIdx.x < job.cols) {
    put_gradient(job.out + first + threadIdx.x, ColumnSums::total(warp_sums, ColumnSums::kWarps), job.accumulate);
  }
}

// For norm_backward.cu. A block takes 8 columns, with 128 threads each.
extern "C" __global__ void __launch_bounds__(1024) norm_sums(const SumsArgs* jobs, Size blocks) {
  __shared__ float warps[32][8];
  const SumsArgs job = jobs[blockIdx.x / blocks];
  const Size col = blockIdx.x % blocks * 8 + threadIdx.x % 8;
  float sum = 0.0f;
#pragma unroll 8
  for (Size row = threadIdx.x / 8; row < job.rows; row += 128) {
    sum += col < job.cols ? job.partials[Index(row) * job.cols + col] : 0.0f;
  }
  sum += __shfl_xor_sync(kAllLanes, sum, 8);
  sum += __shfl_xor_sync(kAllLanes, sum, 16);
  if (threadIdx.x % 32 < 8) warps[threadIdx.x / 32][threadIdx.x % 8] = sum;
  __syncthreads();
  if (threadIdx.x >= 8 || col >= job.cols) return;
  for (int warp = 1; warp < 32; ++warp) sum += warps[warp][threadIdx.x];
  put_gradient(job.out + col, sum, job.accumulate);
}
