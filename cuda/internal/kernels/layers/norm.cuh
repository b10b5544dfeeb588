// backend.Norm, for the kernels that must agree on it to the bit.
#pragma once
#include "common/matrix.cuh"

// A run of a norm's parameters. beta is optional.
struct Affine {
  Values gain, shift;

  __device__ Affine(const float* gamma, const float* beta, bool zero_centered, Size col, Size cols) {
    Matrix<kFP32>{gamma, 1, cols}.read(0, col, gain);
    Matrix<kFP32>{beta, beta ? 1u : 0u, cols}.read(0, col, shift);
#pragma unroll
    for (int j = 0; j < kRun; ++j) gain[j] += zero_centered ? 1.0f : 0.0f;
  }

  // stats is the row's mean and rstd.
  __device__ void apply(Values& x, float2 stats) const {
#pragma unroll
    for (int j = 0; j < kRun; ++j) x[j] = fmaf((x[j] - stats.x) * stats.y, gain[j], shift[j]);
  }
};
