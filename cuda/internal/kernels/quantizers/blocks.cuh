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
  // Where a block is one row high, those of a column lie together. The padding spreads a row's over the banks.
  static constexpr int kColumn = kDown + (kAcross > 1 ? 4 : 0), kEntries = S::rows == 1 ? kAcross * kColumn : kCount;
  float (*table)[kEntries];  // a row for each of those warps, and at least two

  __device__ explicit TileBlocks(const At& at) : at(at) {
    __shared__ __align__(16) float memory[kWarpsDown * kWarpsAcross < 2 ? 2 : kWarpsDown * kWarpsAcross][kEntries];
    table = memory;
  }

  // Finds the amax of each block's part: over the patch, then the warp, and then, after a barrier, in the table.
  template <int F>
  __device__ void gather(const Patch<F>& x) const {
    gather_lines<S::rows == 1, S::cols == 1>(x);
  }

  template <int F>
  __device__ void gather_transpose_of(const Patch<F>& x) const {
    gather_lines<S::cols == 1, S::rows == 1>(x);
  }

  template <bool ByRow, bool ByColumn, int F>
  __device__ void gather_lines(const Patch<F>& x) const {
    constexpr int kOwn = S::down * S::across;
    PerBlock amax;
    if constexpr (ByColumn) {
      x.column_amaxes(amax);
    } else {
#pragma unroll
      for (int b = 0; b < kOwn; ++b) amax[b] = ByRow ? x.row_amax(b) : x.amax();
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
  }

  // What gather() found for an entry of the table.
  __device__ float amax(int entry) const {
    float largest = table[0][entry];
#pragma unroll
    for (int warp = 1; warp < kWarpsDown * kWarpsAcross; ++warp) largest = fmaxf(largest, table[warp][entry]);
    return largest;
  }

  // Calls visit(entry, number, starts) once for each block within the matrix. number is its place among all the
  // blocks, in rows or else by_column, and starts says that this is the first tile that it crosses.
  template <typename Visit>
  __device__ void each(bool by_column, Visit visit) const {
    const Size top = at.row / kTile * kTile, left = at.col / kTile * kTile;
    const Size across = S::cols ? (at.cols + kCols - 1) / kCols : 1;
#pragma unroll
    for (int first = 0; first < kCount; first += kTileThreads) {
      const int turn = first + threadIdx.x;  // along rows, as the scales lie in memory
      const Size row = top + turn / kAcross * kRows, col = left + turn % kAcross * kCols;
      if (turn >= kCount || row >= at.rows || col >= at.cols) continue;
      const Size down = S::rows ? row / kRows : 0, along = S::cols ? col / kCols : 0;
      visit(entry_of(turn / kAcross, turn % kAcross),
            S::rows == 1 && kAcross == 1 && by_column ? Index(along) * at.rows + down : Index(down) * across + along,
            (S::rows || top == 0) && (S::cols || left == 0));
    }
  }

  // Hands each patch, after a barrier, what each() left in a row of the table. A block outside the matrix has no
  // defined value.
  __device__ void share(int row, PerBlock& values) const {
#pragma unroll
    for (int b = 0; b < S::down * S::across; ++b) values[b] = table[row][own() + b];
  }

 private:
  // The entry of the patch's first block. An axis with a block for each element runs fastest, so the rest follow it.
  __device__ int own() const { return entry_of(at.row % kTile / kRows, at.col % kTile / kCols); }

  __device__ static int entry_of(int down, int across) {
    return S::rows == 1 ? across * kColumn + down : down * kAcross + across;
  }
};
