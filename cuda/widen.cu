// backend.Widen, from FORMAT to OUT: the codes, and then the few elements that have a residual.
#include "scales.cuh"
#include "tile.cuh"

extern "C" __global__ void __launch_bounds__(kTileThreads, 4)
    widen(Index rows, Index cols, const void* codes, const void* factors, int factor_format, int row_shift,
          int col_shift, const float* scale, void* out) {
  const BlockScales blocks = {factors, factor_format, row_shift, col_shift, cols};
  const Place<false> at = place_in(blockIdx.x, rows, cols);
  const float tensor = scale ? *scale : 1.0f;
  Run<FORMAT> runs[kRun];
  float run_scales[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    runs[i] = Matrix<FORMAT>{codes, rows, cols}.load(at.row + i, at.col);
    run_scales[i] = blocks.at(min(at.row + i, rows - 1), min(at.col, cols - 1));
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    Values v;
    runs[i].unpack(v);
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      const float block = BY_COLUMN ? blocks.at(min(at.row + i, rows - 1), min(at.col + j, cols - 1)) : run_scales[i];
      v[j] = saturate(v[j] * block * tensor, Layout<OUT>::max);
    }
    Matrix<OUT>{out, rows, cols}.write(at.row + i, at.col, v);
  }
}

// A slot to a thread. Position i of group g is element g * group_stride + i * stride.
extern "C" __global__ void widen_outliers(Index cols, const unsigned char* codes, const void* factors,
                                          int factor_format, int row_shift, int col_shift, const float* scale,
                                          void* out, Index count, Index slots, Index group_stride, Index stride,
                                          const void* positions, int wide_positions, const void* residuals) {
  constexpr int kBits = Layout<FORMAT>::bits;
  const Index slot = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  const float residual = slot < count ? element<kBF16>(residuals, slot) : 0.0f;
  if (residual == 0.0f) return;
  const Index position = wide_positions ? static_cast<const unsigned*>(positions)[slot]
                                        : static_cast<const unsigned short*>(positions)[slot];
  const Index at = slot / slots * group_stride + position * stride, row = at / cols, col = at % cols;
  const float code = decode<FORMAT>(codes[row * ((cols * kBits + 7) / 8) + col * kBits / 8] >> (col * kBits % 8));
  const float block = BlockScales{factors, factor_format, row_shift, col_shift, cols}.at(row, col);
  const float value =
      saturate(saturate(code * block * (scale ? *scale : 1.0f), kFloatMax) + residual, Layout<OUT>::max);
  if constexpr (OUT == kFP32) {
    static_cast<float*>(out)[at] = value;
  } else {
    static_cast<unsigned short*>(out)[at] = encode_pair<kBF16>(value, 0.0f);
  }
}
