// Sums a matrix's columns in a fixed order: each tile leaves its sums in a row of partials, and then one block adds up
// each column of tiles.
#pragma once
#include "common/tile.cuh"

struct ColumnSums {
  static constexpr int kWarps = kTileThreads / 32;
  typedef float TileRow[kTile];

  float* sums;
  bool accumulate;
  // partials has a row for each row of tiles, padded to whole tiles.
  float* partials;

  // Does it all in one launch: the last tile of a column to arrive adds up. arrivals, zeroed, has a count for each.
  __device__ void add(const Values& patch_sums, const Place<false>& at, unsigned* arrivals) const {
    __shared__ __align__(16) TileRow warp_sums[kWarps];
    __shared__ bool last;
    gather(patch_sums, warp_sums[threadIdx.x / 64] + threadIdx.x / 32 % 2 * at.kWarpCols);
    __syncthreads();
    if (threadIdx.x < kTile)
      partials[partial_at(at.row, at.col / kTile * kTile + threadIdx.x, at.cols)] = total(warp_sums, kWarps / 2);
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      last = atomicAdd(arrivals + at.col / kTile, 1) == (at.rows - 1) / kTile;
      __threadfence();
    }
    __syncthreads();
    if (last) add_up(at.rows, at.cols, at.col / kTile * kTile, warp_sums);
  }

  // Sums a warp's patches into 64 floats of shared memory.
  __device__ static void gather(const Values& patch_sums, float* warp_sums) {
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      float sum = patch_sums[j];
      sum += __shfl_xor_sync(kAllLanes, sum, 8);
      sum += __shfl_xor_sync(kAllLanes, sum, 16);
      if (threadIdx.x % 32 < 8) warp_sums[threadIdx.x % 8 * kRun + j] = sum;
    }
  }

  // Where an element's tile leaves the sum of its column.
  __device__ static Index partial_at(Size row, Size col, Size cols) { return Index(row / kTile) * stride(cols) + col; }

  // Adds up the partials of a tile's columns, from first on. warp_sums is kWarps rows of shared memory.
  __device__ void add_up(Size rows, Size cols, Size first, TileRow* warp_sums) const {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    float4 sum = {};
#pragma unroll 8
    for (Size row = warp; row <= (rows - 1) / kTile; row += kWarps) {
      const float4 v = __ldcg(reinterpret_cast<const float4*>(partials + Index(row) * stride(cols) + first) + lane);
      sum.x += v.x, sum.y += v.y, sum.z += v.z, sum.w += v.w;
    }
    reinterpret_cast<float4*>(warp_sums[warp])[lane] = sum;
    __syncthreads();
    if (threadIdx.x < kTile && first + threadIdx.x < cols) {
      put_gradient(sums + first + threadIdx.x, total(warp_sums, kWarps), accumulate);
    }
  }

 private:
  __device__ static Size stride(Size cols) { return (cols + kTile - 1) / kTile * kTile; }

  __device__ static float total(const TileRow* rows, int count) {
    float sum = 0.0f;
    for (int i = 0; i < count; ++i) sum += rows[i][threadIdx.x];
    return sum;
  }
};
