// Quantizes a tile, as numeric.Quantize does, for any quant.Spec. The cast and the optimizer both end in this.
//
// Scales of blocks that fit in a tile are found on the spot. The others need measure() to have run, in an earlier
// launch, over every tile.
#pragma once
#include "rounding.cuh"
#include "scales.cuh"
#include "tile.cuh"

enum Clamping { kNoClamp, kClampRows, kClampCols, kClampTensor };
enum Delay { kCurrent, kDelayed, kDelayedAfterWarmUp };

// What a quant.Spec fixes at compile time. A block side of 0 is the whole axis.
template <int F, int Rows = 0, int Cols = 0, int Rule = 0, int Round = 0, bool Hadamard = false, int Clamp = 0,
          int Timing = 0>
struct Spec {
  static constexpr int format = F, rows = Rows, cols = Cols, rule = Rule, rounding = Round, clamp = Clamp;
  static constexpr int delay = Timing;
  static constexpr bool present = F != kAbsent, hadamard = Hadamard;
  static constexpr bool per_tensor = Rows == 0 && Cols == 0, fits_tile = Rows != 0 && Cols != 0;
  // A block's part within one tile, and the number of blocks that cross a patch.
  static constexpr int tile_rows = Rows ? Rows : kTile, tile_cols = Cols ? Cols : kTile;
  static constexpr int down = Rows == 1 ? kRun : 1, across = Cols == 1 ? kRun : 1;
};

// The rest of a backend.Target: see targetArgs.
struct Target {
  void *codes, *block_scales;
  float* scale;
  History* history;
  // One amax for each block that outgrows a tile, or the tensor's.
  float* amax;
  // The two bounds of each clamped group.
  const float2* bounds;
  Seed seed;
  unsigned stream;
  float epsilon, history_length;
  int observe, measure;
};

template <typename S, bool Turned>
struct Quantizer {
  typedef Place<Turned> At;
  typedef float PerBlock[S::down][S::across];
  typedef Run<S::format> Codes[kRun];

  const Target& target;
  At at;
  Patch x;
  float seen = 0.0f;

  __device__ Quantizer(const Target& target, const Patch& patch, const At& place) : target(target), at(place) {
    orient<Turned>(patch, x);
    if constexpr (S::hadamard) rotate();
    if constexpr (S::clamp != kNoClamp) clamp();
  }

  // Adds this tile to the amaxes that outgrow it.
  __device__ void measure() const {
    if constexpr (S::per_tensor || S::rule == kTwoLevel) {
      block_raise_to<Turned>(target.amax, patch_amax(x));
    } else if constexpr (!S::fits_tile) {
      PerBlock amax;
      tile_amax(amax);
      each_block([&](int i, int j, Index block) {
        if (leads()) raise_to(target.amax + block, amax[i][j]);
      });
    }
  }

  // Writes the codes and the scales, and leaves the codes with the caller.
  __device__ void write(unsigned draw, Codes& codes) {
    if constexpr (S::delay != kCurrent) seen = patch_amax(x);
    if constexpr (S::per_tensor) {
      scale_tensor();
    } else {
      scale_blocks();
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      codes[i] = encode(x[i], draw, at.row + i);
      Matrix<S::format>{target.codes, at.rows, at.cols}.store(at.row + i, at.col, codes[i]);
    }
  }

  // Ends a delayed cast. It waits for the whole block, so it comes after every store.
  __device__ void observe() const {
    if constexpr (S::delay != kCurrent) {
      if (target.observe) block_raise_to<Turned>(&target.history->pending, seen);
    }
  }

 private:
  // numeric.Hadamard. A run of 16 is this thread's eight and its neighbour's.
  __device__ void rotate() {
    constexpr unsigned kFlips = 0b1101011111101000;
    const bool second = at.col & kRun;
    at.cols = (at.cols + 15) / 16 * 16;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Values& v = x[i];
#pragma unroll
      for (int j = 0; j < kRun; ++j) v[j] *= kFlips >> (second ? j + kRun : j) & 1 ? -0.0625f : 0.0625f;
#pragma unroll
      for (int stride = 1; stride < kRun; stride *= 2) {
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          if (j & stride) continue;
          const float a = v[j], b = v[j + stride];
          v[j] = a + b, v[j + stride] = a - b;
        }
      }
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const float other = __shfl_xor_sync(kAllLanes, v[j], At::kAcrossLane);
        v[j] = saturate(4.0f * (second ? other - v[j] : v[j] + other), Layout<kBF16>::max);
      }
      round_run<kBF16>(v);
    }
  }

  __device__ void clamp() {
#pragma unroll
    for (int g = 0; g < kRun; ++g) {
      const Size group = S::clamp == kClampRows   ? min(at.row + g, at.rows - 1)
                         : S::clamp == kClampCols ? min(at.col + g, at.cols - 1)
                                                  : 0;
      const float2 bounds = target.bounds[group];
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        float& v = S::clamp == kClampCols ? x[k][g] : x[g][k];
        v = v < bounds.x ? bounds.x : v > bounds.y ? bounds.y : v;
      }
    }
    trim(x, at);
  }

  // Whether this thread speaks for the blocks that cross its patch, within the tile.
  __device__ bool leads() const { return at.row % S::tile_rows < kRun && at.col % S::tile_cols < kRun; }

  // Visits the blocks that cross the patch and the matrix, with their row-major numbers.
  template <typename Visit>
  __device__ void each_block(Visit visit) const {
    const Size across = S::cols ? (at.cols + S::tile_cols - 1) / S::tile_cols : 1;
#pragma unroll
    for (int i = 0; i < S::down; ++i) {
#pragma unroll
      for (int j = 0; j < S::across; ++j) {
        const Size row = S::rows ? (at.row + i) / S::tile_rows : 0, col = S::cols ? (at.col + j) / S::tile_cols : 0;
        if (at.holds(i, j)) visit(i, j, Index(row) * across + col);
      }
    }
  }

  // The amax of each block's part in this tile: over the patch, then the warp, then through shared memory.
  __device__ void tile_amax(PerBlock& amax) const {
    constexpr int kCount = S::down * S::across;
    float* flat = &amax[0][0];
#pragma unroll
    for (int b = 0; b < kCount; ++b) flat[b] = 0.0f;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        float& largest = amax[i % S::down][j % S::across];
        largest = fmaxf(largest, fabsf(x[i][j]));
      }
    }
    unsigned lanes = 0;
#pragma unroll
    for (int span = 2 * kRun; span <= 64; span *= 2) {
      if (span <= S::tile_rows && span <= At::kWarpRows) lanes |= At::kDownLane * span / (2 * kRun);
      if (span <= S::tile_cols && span <= At::kWarpCols) lanes |= At::kAcrossLane * span / (2 * kRun);
    }
#pragma unroll
    for (int mask = 1; mask < 32; mask *= 2) {
#pragma unroll
      for (int b = 0; b < kCount; ++b) {
        if (lanes & mask) flat[b] = fmaxf(flat[b], __shfl_xor_sync(kAllLanes, flat[b], mask));
      }
    }
    if constexpr (S::tile_rows > At::kWarpRows || S::tile_cols > At::kWarpCols) {
      __shared__ float blocks[kTileThreads];
      const int down = at.row % kTile / S::tile_rows, across = at.col % kTile / S::tile_cols;
      // The axis that has a block for each element runs fastest, so that a patch's blocks are neighbours.
      float* mine = blocks + (S::rows == 1 ? across * kTile + down : down * (kTile / S::tile_cols) + across);
      blocks[threadIdx.x] = 0.0f;
      __syncthreads();
#pragma unroll
      for (int b = 0; b < kCount; ++b) {
        if ((threadIdx.x & lanes) == 0) raise_to(mine + b, flat[b]);
      }
      __syncthreads();
#pragma unroll
      for (int b = 0; b < kCount; ++b) flat[b] = mine[b];
    }
  }

  __device__ void scale_tensor() {
    constexpr float kLimit = Layout<S::format>::max;
    const float amax = S::delay == kDelayed ? 0.0f : *target.amax;
    if constexpr (S::rule == kQuantile) {
      const float step = amax / kLimit > 0.0f && finite(amax) ? amax / kLimit : 1.0f;
      if (at.first()) target.scale[0] = step, target.scale[1] = amax;
#pragma unroll
      for (int i = 0; i < kRun * kRun; ++i) x[i / kRun][i % kRun] /= step;
      return;
    }
    float scale = scale_for(amax, kLimit, target.epsilon, S::rule == kPowerOfTwo);
    if constexpr (S::delay != kCurrent) {
      if (S::delay == kDelayed || target.history->updates >= target.history_length) scale = target.history->scale;
    }
    if (at.first()) target.scale[0] = 1.0f / scale, target.scale[1] = S::delay == kCurrent ? amax : 0.0f;
#pragma unroll
    for (int i = 0; i < kRun; ++i) scale_run(x[i], scale);
  }

  __device__ void scale_blocks() {
    PerBlock scales = {};
    if constexpr (S::fits_tile) {
      tile_amax(scales);
    } else {
      each_block([&](int i, int j, Index block) { scales[i][j] = target.amax[block]; });
    }
    float global = 1.0f;
    if constexpr (S::rule == kTwoLevel) {
      const float amax = *target.amax;
      global = scale_for(amax, Layout<S::format>::max * Layout<kE4M3>::max, 0.0f, false);
      if (at.first()) target.scale[0] = 1.0f / global, target.scale[1] = amax;
    }
    const bool stores = leads() && (S::rows || at.row == 0) && (S::cols || at.col == 0);
    each_block([&](int i, int j, Index block) {
      unsigned stored;
      scales[i][j] = block_scale<S::format, S::rule>(scales[i][j], global, target.epsilon, stored);
      if (stores)
        static_cast<typename Unit<S::rule <= kPowerOfTwo ? 32 : 8>::Type*>(target.block_scales)[block] = stored;
    });
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
#pragma unroll
      for (int j = 0; j < kRun; ++j) x[i][j] *= scales[i % S::down][j % S::across];
    }
  }

  __device__ Run<S::format> encode(const Values& y, unsigned draw, Size row) const {
    if constexpr (S::rounding == kNearestEven) {
      return Run<S::format>::of(y);
    } else {
      const RandomBits random(target.seed, target.stream, draw, row, at.col);
      Run<S::format> run = {};
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const unsigned code =
            S::rounding == kStochastic ? encode_e2m1_stochastic(y[j], random[j]) : encode_e2m1_ties_up(y[j]);
        run.words[0] |= code << 4 * j;
      }
      return run;
    }
  }
};
