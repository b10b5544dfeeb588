// The blocks of a quantizer's Spec that cross one tile. They meet in a table in shared memory, where one thread looks
// after each, so that a scale is worked out once and not by every thread that uses it.
#pragma once
#include "common/tile.cuh"

template <typename S, bool Transposed>
struct TileBlocks {
  typedef Place<Transposed> At;
  // A value for each block that crosses a thread's patch.
  typedef float PerBlock[S::down * S::across];

  // A block's part within the tile, the blocks along each axis, and the warps that share one.
  static constexpr int kRows = S::rows ? S::rows : kTile, kCols = S::cols ? S::cols : kTile;
  static constexpr int kDown = kTile / kRows, kAcross = kTile / kCols, kCount = kDown * kAcross;
  static constexpr int kWarpsDown = (kRows + At::kWarpRows - 1) / At::kWarpRows;
  static constexpr int kWarpsAcross = (kCols + At::kWarpCols - 1) / At::kWarpCols;

  const At at;
  float (*table)[kCount];  // a row for each of those warps

  __device__ explicit TileBlocks(const At& at) : at(at) {
    __shared__ __align__(16) float memory[kWarpsDown * kWarpsAcross][kCount];
    table = memory;
  }

  // Finds the amax of each block's part: over the patch, then the warp, and then in the table.
  template <int F>
  __device__ void gather(const Patch<F>& x) const {
    constexpr int kOwn = S::down * S::across;
    PerBlock amax;
    if constexpr (S::cols == 1) {
      x.column_amaxes(amax);
    } else {
#pragma unroll
      for (int b = 0; b < kOwn; ++b) amax[b] = S::rows == 1 ? x.row_amax(b) : x.amax();
    }
    constexpr int kLanesDown = kRows / kWarpsDown / kRun, kLanesAcross = kCols / kWarpsAcross / kRun;
    constexpr unsigned kSharing =
        (kLanesDown ? kLanesDown - 1 : 0) * At::kDownLane | (kLanesAcross ? kLanesAcross - 1 : 0) * At::kAcrossLane;
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) {
#pragma unroll
      for (int b = 0; b < kOwn; ++b) {
        if (kSharing & mask) amax[b] = fmaxf(amax[b], __shfl_xor_sync(kAllLanes, amax[b], mask));
      }
    }
    const int warp = at.row / At::kWarpRows % kWarpsDown * kWarpsAcross + at.col / At::kWarpCols % kWarpsAcross;
#pragma unroll
    for (int b = 0; b < kOwn; ++b) {
      if ((threadIdx.x & kSharing) == 0) table[warp][own() + b] = amax[b];
    }
    __syncthreads();
  }

  // What gather() found for an entry of the table.
  __device__ float amax(int entry) const {
    float largest = table[0][entry];
#pragma unroll
    for (int warp = 1; warp < kWarpsDown * kWarpsAcross; ++warp) largest = fmaxf(largest, table[warp][entry]);
    return largest;
  }

  // Calls visit(entry, number, starts) once for each block within the matrix. number is its row-major place among all
  // the blocks, and starts says that this is the first tile that it crosses.
  template <typename Visit>
  __device__ void each(Visit visit) const {
    const Size top = at.row / kTile * kTile, left = at.col / kTile * kTile;
    const Size across = S::cols ? (at.cols + kCols - 1) / kCols : 1;
#pragma unroll
    for (int first = 0; first < kCount; first += kTileThreads) {
      const int entry = first + threadIdx.x;
      const Size row = top + (S::rows == 1 ? entry % kDown : entry / kAcross) * kRows;
      const Size col = left + (S::rows == 1 ? entry / kDown : entry % kAcross) * kCols;
      if (entry >= kCount || row >= at.rows || col >= at.cols) continue;
      visit(entry, Index(S::rows ? row / kRows : 0) * across + (S::cols ? col / kCols : 0),
            (S::rows || top == 0) && (S::cols || left == 0));
    }
  }

  // Hands each patch what each() left in the table's first row. A block outside the matrix has no defined value.
  __device__ void share(PerBlock& values) const {
    __syncthreads();
#pragma unroll
    for (int b = 0; b < S::down * S::across; ++b) values[b] = table[0][own() + b];
  }

 private:
  // The entry of the patch's first block. An axis with a block for each element runs fastest, so the rest follow it.
  __device__ int own() const {
    const int down = at.row % kTile / kRows, across = at.col % kTile / kCols;
    return S::rows == 1 ? across * kDown + down : down * kAcross + across;
  }
};
