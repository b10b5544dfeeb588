// A matrix's two quantized outputs: itself by the spec ROWS, and its transpose by COLS. MIRROR says that both are FP8
// under one scale, so that the second is the first one's codes, transposed.
#pragma once
#include "quantizer.cuh"

template <typename Rows, typename Cols, bool Mirror>
struct TargetPair {
  static constexpr bool present = Rows::present || Cols::present;
  Target rows, cols;

  __device__ void measure(const Patch& patch, const Place<false>& at) const {
    if constexpr (Rows::present) {
      if (rows.measure) Quantizer<Rows, false>(rows, patch, at).measure();
    }
    if constexpr (Cols::present && !Mirror) {
      if (cols.measure) Quantizer<Cols, true>(cols, patch, at.turn()).measure();
    }
  }

  __device__ void write(const Patch& patch, const Place<false>& at, unsigned draw) const {
    if constexpr (Rows::present) {
      Run<Rows::format> codes[kRun], turned[kRun];
      Quantizer<Rows, false> quantizer(rows, patch, at);
      quantizer.write(draw, codes);
      if constexpr (Mirror) {
        transpose_codes(codes, turned);
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          Matrix<Rows::format>{cols.codes, at.cols, at.rows}.store(at.col + j, at.row, turned[j]);
        }
        if (at.first()) cols.scale[0] = rows.scale[0], cols.scale[1] = rows.scale[1];
      }
      quantizer.observe();
    }
    if constexpr (Cols::present && !Mirror) {
      Run<Cols::format> codes[kRun];
      Quantizer<Cols, true> quantizer(cols, patch, at.turn());
      quantizer.write(draw, codes);
      quantizer.observe();
    }
  }
};

typedef TargetPair<ROWS, COLS, MIRROR> Targets;
