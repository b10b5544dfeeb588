// Sums a matrix's columns in a fixed order, in one launch: each tile leaves its sums in a row of partials, and the last
// tile of a column of tiles to finish adds them up.
#pragma once
#include "common/tile.cuh"

struct ColumnSums {
  float* sums;
  bool accumulate;
  // partials has a row for each row of tiles, padded to whole tiles. arrivals, zeroed, has a count for each column.
  float* partials;
  unsigned* arrivals;

  __device__ void add(const Values& patch_sums, const Place<false>& at) const {
    constexpr int kWarps = kTileThreads / 32;
    __shared__ __align__(16) float warp_sums[kWarps][kTile];
    __shared__ bool last;
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const Size down = (at.rows + kTile - 1) / kTile, stride = (at.cols + kTile - 1) / kTile * kTile;
    const Size first = at.col / kTile * kTile;
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      float sum = patch_sums[j];
      sum += __shfl_xor_sync(kAllLanes, sum, 8);
      sum += __shfl_xor_sync(kAllLanes, sum, 16);
      if (lane < 8) warp_sums[warp / 2][at.col % kTile + j] = sum;
    }
    __syncthreads();
    if (threadIdx.x < kTile) {
      partials[Index(at.row / kTile) * stride + first + threadIdx.x] = total(warp_sums, kWarps / 2);
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      last = atomicAdd(arrivals + first / kTile, 1) == down - 1;
      __threadfence();
    }
    __syncthreads();
    if (!last) return;
    float4 sum = {};
#pragma unroll 8
    for (Size row = warp; row < down; row += kWarps) {
      const float4 v = __ldcg(reinterpret_cast<const float4*>(partials + Index(row) * stride + first) + lane);
      sum.x += v.x, sum.y += v.y, sum.z += v.z, sum.w += v.w;
    }
    reinterpret_cast<float4*>(warp_sums[warp])[lane] = sum;
    __syncthreads();
    if (threadIdx.x < kTile && first + threadIdx.x < at.cols) {
      put_gradient(sums + first + threadIdx.x, total(warp_sums, kWarps), accumulate);
    }
  }

  __device__ static float total(const float (*rows)[kTile], int count) {
    float sum = 0.0f;
    for (int i = 0; i < count; ++i) sum += rows[i][threadIdx.x];
    return sum;
  }
};
