// Sums a matrix's columns in a fixed order: a thread's 8 rows, a warp's 32, a tile's 128, and then the tiles. A kernel
// leaves the sums of each tile or warp in a row of partials, padded to whole tiles, and layers/sums.cu does the rest.
#pragma once
#include "common/tile.cuh"

struct ColumnSums {
  static constexpr int kWarps = kTileThreads / 32;
  typedef float TileRow[kTile];

  // A block of cast.cu leaves its tile's sums.
  __device__ static void leave(const Values& patch_sums, const Place<false>& at, float* partials) {
    __shared__ __align__(16) TileRow warp_sums[kWarps / 2];
    gather(patch_sums, warp_sums[threadIdx.x / 64] + threadIdx.x / 32 % 2 * at.kWarpCols);
    __syncthreads();
    if (threadIdx.x < kTile)
      partials[partial_at(at.row, at.col / kTile * kTile + threadIdx.x, at.cols)] = total(warp_sums, kWarps / 2);
  }

  // Sums a warp's patches into 64 floats.
  __device__ static void gather(const Values& patch_sums, float* warp_sums) {
    Values sums;
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      sums[j] = patch_sums[j] + __shfl_xor_sync(kAllLanes, patch_sums[j], 8);
      sums[j] += __shfl_xor_sync(kAllLanes, sums[j], 16);
    }
    const int lane = threadIdx.x % 32;
    if (lane < 16) {
      reinterpret_cast<float4*>(warp_sums)[lane % 8 * 2 + lane / 8] =
          lane < 8 ? float4{sums[0], sums[1], sums[2], sums[3]} : float4{sums[4], sums[5], sums[6], sums[7]};
    }
  }

  // Where the Rows rows that hold an element leave the sum of its column.
  template <int Rows = kTile>
  __device__ static Index partial_at(Size row, Size col, Size cols) {
    return Index(row / Rows) * ((cols + kTile - 1) / kTile * kTile) + col;
  }

  __device__ static float total(const TileRow* rows, int count) {
    float sum = 0.0f;
    for (int i = 0; i < count; ++i) sum += rows[i][threadIdx.x];
    return sum;
  }
};
