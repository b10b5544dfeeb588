// What the optimizers' kernels share. Each takes many tensors of one kind, a tile to a block.
//
// A scale depends on the amax of values that are not known until they are updated. So where there is one, a MEASURE
// launch first computes the update and keeps nothing but amaxes; the second computes it again, and writes everything.
#pragma once
#include "common/tile.cuh"
#include "quantizers/scales.cuh"

// The measuring launch goes backwards, so that the other starts with what is still in cache.
__device__ inline TileArgs own_tile(const TileArgs* tiles) {
  return tiles[MEASURE ? gridDim.x - 1 - blockIdx.x : blockIdx.x];
}

// What the measuring launch leaves for a scaled tensor. The other overwrites the old scale while it still needs it.
struct Measured {
  float amax, old_scale;
};

// One tensor of the state, as a thread reads it and writes it back.
template <int F>
struct State {
  static constexpr bool kScaled = F != kFP32;
  const Matrix<F> matrix;
  float* const scale;
  Measured* const measured;
  float old_scale = 1.0f, factor = 1.0f, inverse = 1.0f, amax = 0.0f;
  float found = 0.0f;  // by the blocks that had finished measuring when this one began

  __device__ State(const StoredArgs& stored, const Place<false>& at)
      : matrix{stored.codes, at.rows, at.cols}, scale(stored.scale), measured(stored.measured) {
    if constexpr (kScaled && MEASURE) {
      old_scale = *scale, found = __ldcg(&measured->amax);
    } else if constexpr (kScaled) {
      old_scale = measured->old_scale, amax = measured->amax;
      factor = scale_for(amax, Layout<F>::max, 0.0f, true), inverse = 1.0f / factor;
    }
  }

  __device__ void unpack(const Run<F>& run, Values& v) const {
    run.unpack(v);
    if constexpr (kScaled) scale_run(v, old_scale);
  }

  // Leaves in v the values as they are stored.
  __device__ void keep(Size row, Size col, Values& v) {
    if constexpr (MEASURE) {
      amax = run_amax(v, amax);
    } else {
      if constexpr (kScaled) scale_run(v, factor);
      const Run<F> run = Run<F>::of(v);
      matrix.store(row, col, run);
      unpack_new(run, v);
    }
  }

  __device__ void unpack_new(const Run<F>& run, Values& v) const {
    run.unpack(v);
    if constexpr (kScaled) scale_run(v, inverse);
  }

  __device__ void finish(bool first) const {
    if constexpr (kScaled && MEASURE) {
      warp_raise_to(&measured->amax, amax, found);
      if (first) measured->old_scale = old_scale;
    } else if constexpr (kScaled) {
      if (first) scale[0] = inverse, scale[1] = amax;
    }
  }
};

// Asks L2 for a whole tile at once. A row at a time, narrow state would reach memory as scattered 64-byte requests.
template <int F>
__device__ inline void prefetch_tile(const Matrix<F>& matrix, const Place<false>& at) {
  constexpr int kLine = 128 * 8 / Layout<F>::bits, kLines = kTile / kLine;
  const Size row = at.row / kTile * kTile + threadIdx.x / kLines;
  const Size col = at.col / kTile * kTile + threadIdx.x % kLines * kLine;
  if (threadIdx.x < kTile * kLines && row < at.rows && col < at.cols) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(matrix.at(row, col)));
  }
}

// A thread's runs of a gradient, averaged and clipped.
template <int F>
struct Gradient {
  const Matrix<F> matrix;
  const float scale, factor;

  __device__ Gradient(const StoredArgs& stored, const Place<false>& at, const Control& step)
      : matrix{stored.codes, at.rows, at.cols}, scale(F == kFP32 ? 1.0f : *stored.scale), factor(step.grad_factor) {}

  __device__ void unpack(const Run<F>& run, Values& g) const {
    run.unpack(g);
    if constexpr (F != kFP32) scale_run(g, scale);
    scale_run(g, factor);
  }
};
