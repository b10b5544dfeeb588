// A matrix's two quantized outputs: itself by the spec ROWS, and its transpose by COLS. MIRROR says that both are FP8
// under one scale, so that the second is the first one's codes, transposed. MEASURE_ROWS and MEASURE_COLS say
// which amaxes a measuring launch finds. A test of that at run time would make each shuffle check for divergence.
#pragma once
#include "quantizers/quantizer.cuh"

template <typename Rows, typename Cols, bool Mirror>
struct TargetPair {
  static constexpr bool present = Rows::present || Cols::present;
  // Whether both find their blocks' scales behind the same two barriers.
  static constexpr bool kTogether = Rows::plain_blocks && Cols::plain_blocks;
  TargetArgs rows, cols;

  template <int F>
  __device__ void measure(const Patch<F>& patch, const Place<false>& at, unsigned draw) const {
    if constexpr (Rows::present && MEASURE_ROWS) Quantizer<Rows, false, F>(rows, patch, at, draw).measure();
    if constexpr (Cols::present && MEASURE_COLS && !Mirror)
      Quantizer<Cols, true, F>(cols, patch, at.transposed(), draw).measure();
  }

  template <int F>
  __device__ void write(const Patch<F>& patch, const Place<false>& at, unsigned draw) const {
    if constexpr (kTogether) {
      const TileBlocks<Rows, false> across(at);
      const TileBlocks<Cols, true> down(at.transposed());
      across.gather(patch), down.gather_transpose_of(patch);
      __syncthreads();
      Quantizer<Rows, false, F>::settle(rows, across), Quantizer<Cols, true, F>::settle(cols, down);
      __syncthreads();
    }
    if constexpr (Rows::present) {
      Quantizer<Rows, false, F> quantizer(rows, patch, at, draw);
      const auto codes = quantizer.template write<kTogether>(draw);
      if constexpr (Mirror) {
        store_patch(cols.codes, at.transposed(), codes.transposed());
        if (at.first()) cols.scale[0] = rows.scale[0], cols.scale[1] = rows.scale[1];
      }
      quantizer.observe();
    }
    if constexpr (Cols::present && !Mirror) {
      Quantizer<Cols, true, F> quantizer(cols, patch, at.transposed(), draw);
      quantizer.template write<kTogether>(draw);
      quantizer.observe();
    }
  }
};

typedef TargetPair<ROWS, COLS, MIRROR> Targets;
