// A matrix's two quantized outputs: itself by the spec ROWS, and its transpose by COLS. MIRROR says that both are FP8
// under one scale, so that the second is the first one's codes, transposed.
#pragma once
#include "quantizers/quantizer.cuh"

template <typename Rows, typename Cols, bool Mirror>
struct TargetPair {
  static constexpr bool present = Rows::present || Cols::present;
  TargetArgs rows, cols;

  template <int F>
  __device__ void measure(const Patch<F>& patch, const Place<false>& at) const {
    if constexpr (Rows::present) {
      if (rows.measure) Quantizer<Rows, false, F>(rows, patch, at).measure();
    }
    if constexpr (Cols::present && !Mirror) {
      if (cols.measure) Quantizer<Cols, true, F>(cols, patch, at.transposed()).measure();
    }
  }

  template <int F>
  __device__ void write(const Patch<F>& patch, const Place<false>& at, unsigned draw) const {
    if constexpr (Rows::present) {
      Quantizer<Rows, false, F> quantizer(rows, patch, at);
      const auto codes = quantizer.write(draw);
      if constexpr (Mirror) {
        store_patch(cols.codes, at.transposed(), codes.transposed());
        if (at.first()) cols.scale[0] = rows.scale[0], cols.scale[1] = rows.scale[1];
      }
      quantizer.observe();
    }
    if constexpr (Cols::present && !Mirror) {
      Quantizer<Cols, true, F> quantizer(cols, patch, at.transposed());
      quantizer.write(draw);
      quantizer.observe();
    }
  }
};

typedef TargetPair<ROWS, COLS, MIRROR> Targets;
