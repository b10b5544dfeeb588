// A block of 256 threads covers a tile of 128 x 128, and each thread holds a patch of 8 x 8 in registers, which it can
// read along either axis. A warp is 4 patches down and 8 across: its runs make whole 32-byte sectors of FP8 in both the
// matrix and its transpose, so a transpose needs no shared memory.
#pragma once
#include "matrix.cuh"

constexpr int kTile = 128, kTileThreads = 256;
typedef Values Patch[kRun];

// Where a thread's patch lies in a rows x cols matrix, or, if Turned, in the transpose of the one being read.
template <bool Turned>
struct Place {
  Size rows, cols;
  Size row, col;

  // The lane bit that leads to the next patch along each axis, and the elements that a warp spans.
  static constexpr int kDownLane = Turned ? 1 : 8, kAcrossLane = Turned ? 8 : 1;
  static constexpr int kWarpRows = Turned ? 64 : 32, kWarpCols = Turned ? 32 : 64;

  __device__ Place<!Turned> turn() const { return {cols, rows, col, row}; }
  __device__ bool first() const { return row == 0 && col == 0; }
  __device__ bool holds(int i, int j) const { return row + i < rows && within(col, j, cols); }
};

// Tiles are numbered along rows.
__device__ inline Place<false> place_in(unsigned tile, Size rows, Size cols) {
  const unsigned across = (cols + kTile - 1) / kTile, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  return {rows, cols, tile / across * kTile + (warp / 2 * 4 + lane / 8) * kRun,
          tile % across * kTile + (warp % 2 * 8 + lane % 8) * kRun};
}

template <bool Turned>
__device__ inline void orient(const Patch& from, Patch& to) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
#pragma unroll
    for (int j = 0; j < kRun; ++j) to[i][j] = Turned ? from[j][i] : from[i][j];
  }
}

// Zeroes what lies outside the matrix, so that it changes no amax and no sum.
template <bool Turned>
__device__ inline void trim(Patch& patch, const Place<Turned>& at) {
  if (at.holds(kRun - 1, kRun - 1)) return;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
#pragma unroll
    for (int j = 0; j < kRun; ++j) patch[i][j] = at.holds(i, j) ? patch[i][j] : 0.0f;
  }
}

__device__ inline float patch_amax(const Patch& patch) {
  float amax = 0.0f;
#pragma unroll
  for (int i = 0; i < kRun; ++i) amax = run_amax(patch[i], amax);
  return amax;
}

// Transposes 8 x 8 bytes, as four blocks of 4 x 4.
template <int F>
__device__ inline void transpose_codes(const Run<F> (&from)[kRun], Run<F> (&to)[kRun]) {
#pragma unroll
  for (int block = 0; block < 4; ++block) {
    const int down = block / 2, across = block % 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const unsigned pick = half ? 0x7362 : 0x5140;
      const unsigned upper = __byte_perm(from[4 * down].words[across], from[4 * down + 1].words[across], pick);
      const unsigned lower = __byte_perm(from[4 * down + 2].words[across], from[4 * down + 3].words[across], pick);
      to[4 * across + 2 * half].words[down] = __byte_perm(upper, lower, 0x5410);
      to[4 * across + 2 * half + 1].words[down] = __byte_perm(upper, lower, 0x7632);
    }
  }
}
