// A block of 256 threads covers a tile of 128 x 128, and each thread holds a patch of 8 x 8 in registers, which it can
// read along either axis. A warp is 4 patches down and 8 across: its runs make whole 32-byte sectors of FP8 in both the
// matrix and its transpose, so a transpose needs no shared memory.
#pragma once
#include "common/patch.cuh"

// Where a thread's patch lies in a rows x cols matrix, or, if Transposed, in the transpose of the one being read.
template <bool Transposed>
struct Place {
  Size rows, cols;
  Size row, col;

  // The lane bit that leads to the next patch along each axis, and the elements that a warp spans.
  static constexpr int kDownLane = Transposed ? 1 : 8, kAcrossLane = Transposed ? 8 : 1;
  static constexpr int kWarpRows = Transposed ? 64 : 32, kWarpCols = Transposed ? 32 : 64;

  __device__ Place<!Transposed> transposed() const { return {cols, rows, col, row}; }
  // The same place in another of equal ranges of columns.
  __device__ Place in_part(int part, int parts) const { return {rows, cols, row, col + part * (cols / parts)}; }
  __device__ bool first() const { return row == 0 && col == 0; }
  __device__ bool holds(int i, int j) const { return row + i < rows && within(col, j, cols); }
};

// Tiles are numbered along rows.
__device__ inline Place<false> place_in(unsigned tile, Size rows, Size cols) {
  const unsigned across = (cols + kTile - 1) / kTile, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  return {rows, cols, tile / across * kTile + (warp / 2 * 4 + lane / 8) * kRun,
          tile % across * kTile + (warp % 2 * 8 + lane % 8) * kRun};
}

template <int F, bool Transposed>
__device__ inline void store_patch(void* data, const Place<Transposed>& at, const Patch<F>& patch) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) Matrix<F>{data, at.rows, at.cols}.store(at.row + i, at.col, patch.rows[i]);
}

// Zeroes what lies outside the matrix in row i of a patch, so that it changes no amax and no sum.
template <bool Transposed>
__device__ inline void trim(Values& v, int i, const Place<Transposed>& at) {
#pragma unroll
  for (int j = 0; j < kRun; ++j) v[j] = at.holds(i, j) ? v[j] : 0.0f;
}
