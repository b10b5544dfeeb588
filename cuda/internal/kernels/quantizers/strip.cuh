// The codes of 32 whole rows, which meet in dynamic shared memory: they are a sector of each row of the transpose.
#pragma once
#include "quantizers/delayed.cuh"

template <int F>
struct Strip {
  static constexpr int kRows = 32;
  DelayedQuantizer<F> quantizer;
  const Size top, rows, cols;

  __device__ void write(const Run<F>& run, Size row, Size col) {
    if (row >= rows || col >= cols) return;
    const auto codes = quantizer.write(run, {rows, cols, row, col});
    if (TRANSPOSED) kept(row - top, col) = {codes.words[0], codes.words[1]};
  }

  // The whole block calls this once, at its end.
  __device__ void finish(Control* control) const {
    if constexpr (TRANSPOSED) {
      __syncthreads();
      const Size first = threadIdx.x % 4 * kRun;
      for (Size col = threadIdx.x / 4 * kRun; col < cols && top + first < rows; col += blockDim.x / 4 * kRun) {
        Patch<DelayedQuantizer<F>::kFormat> patch;
#pragma unroll
        for (int i = 0; i < kRun; ++i) patch.rows[i] = {{kept(first + i, col).x, kept(first + i, col).y}};
        quantizer.write_transposed(patch, {rows, cols, top + first, col});
      }
    }
    quantizer.finish(control);
  }

 private:
  // Each 8 rows start 32 bytes later, so that the patches of one column lie in different banks.
  __device__ uint2& kept(Size row, Size col) const {
    extern __shared__ uint2 strip_codes[];
    return strip_codes[(row * cols + col) / kRun + row / kRun * 4];
  }
};
