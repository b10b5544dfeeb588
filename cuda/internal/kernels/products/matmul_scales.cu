// Lays out the row or block scales of a product's two factors for cuBLASLt. blockIdx.y is the factor.
//
// cuBLASLt multiplies a sum of bare codes by one scale and then the other, which overflows if the first is huge and the
// second tiny. So a power of two is moved from huge scales to the other factor's, which changes no product of the two.
#include "common/common.cuh"

extern "C" __global__ void matmul_measure_scales(const ScaleArgs* factors, float* largest) {
  const ScaleArgs s = factors[blockIdx.y];
  float own = 0.0f;
#pragma unroll 4
  for (Size i = blockIdx.x * blockDim.x + threadIdx.x; i < s.rows * s.cols; i += gridDim.x * blockDim.x) {
    own = fmaxf(own, s.src[i]);
  }
  block_raise_to<0>(largest + blockIdx.y, own);
}

extern "C" __global__ void matmul_lay_scales(const ScaleArgs* factors, const float* largest) {
  // A sum of codes is below 2^25 K, so it can take a scale of 2^80.
  const auto excess = [&](int factor) { return max(int(__float_as_uint(largest[factor]) >> 23) - 127 - 80, 0); };
  const float balance = __uint_as_float(unsigned(127 + excess(1 - blockIdx.y) - excess(blockIdx.y)) << 23);
  const ScaleArgs s = factors[blockIdx.y];
#pragma unroll 4
  for (Size i = blockIdx.x * blockDim.x + threadIdx.x; i < s.dst_rows * s.dst_cols; i += gridDim.x * blockDim.x) {
    const Size row = i / s.dst_cols, col = i % s.dst_cols;
    s.dst[i] = row < s.rows && col < s.cols ? s.src[row * s.row_step + col * s.col_step] * balance : 0.0f;
  }
}
