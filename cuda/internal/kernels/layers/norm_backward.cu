// backend.NormBackward. A block spans a row, with RUNS runs a thread, and walks down the matrix kRows at a time. So
// each thread keeps its own columns' sums for dgamma and dbeta, and leaves them in its block's row of partials,
// for sums.cu.
#include "layers/norm.cuh"

constexpr int kRows = RUNS == 1 && FORMAT == kBF16 ? 4 : 1, kUnroll = RUNS <= 4 ? RUNS : 1;

// Sums each of 2 * kRows terms over the block. Halving the terms at each exchange costs a warp one shuffle a term.
__device__ inline void sum_over_block(float (&terms)[2 * kRows], int parity) {
  constexpr int kTerms = 2 * kRows, kLanes = 32 / kTerms;
  __shared__ float warps[2][16][kTerms];
  const int lane = threadIdx.x % 32;
#pragma unroll
  for (int mask = 16, half = kTerms / 2; mask > 0; mask /= 2, half /= 2) {
    if (half == 0) terms[0] += __shfl_xor_sync(kAllLanes, terms[0], mask);
#pragma unroll
    for (int i = 0; i < half; ++i) {
      const float kept = lane & mask ? terms[i + half] : terms[i], sent = lane & mask ? terms[i] : terms[i + half];
      terms[i] = kept + __shfl_xor_sync(kAllLanes, sent, mask);
    }
  }
  if (lane % kLanes == 0) warps[parity][threadIdx.x / 32][lane / kLanes] = terms[0];
  __syncthreads();
  float sum = 0.0f;
  for (int warp = 0; warp < blockDim.x / 32; ++warp) sum += warps[parity][warp][lane % kTerms];
#pragma unroll
  for (int i = 0; i < kTerms; ++i) terms[i] = __shfl_sync(kAllLanes, sum, i);
}

extern "C" __global__ void __launch_bounds__(512)
    norm_backward(Size rows, Size cols, const void* x, const void* dz, const void* addend, void* dx, const float* gamma,
                  const float2* stats, int rms, int zero_centered, float* partials) {
  const auto column = [](int run) { return Size(run * blockDim.x + threadIdx.x) * kRun; };
  const float share = 1.0f / float(cols);
  Values gains[RUNS], dgamma[RUNS] = {}, dbeta[RUNS] = {};
#pragma unroll kUnroll
  for (int r = 0; r < RUNS; ++r) {
    const Affine affine(gamma, nullptr, zero_centered, column(r), cols);
#pragma unroll
    for (int j = 0; j < kRun; ++j) gains[r][j] = affine.gain[j];
  }
  int parity = 0;
  for (Size first = blockIdx.x * kRows; first < rows; first += gridDim.x * kRows, parity ^= 1) {
    Run<FORMAT> xs[kRows][RUNS], grads[kRows][RUNS], addends[kRows][RUNS];
    float2 row_stats[kRows];
    const auto each_run = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
#pragma unroll kUnroll
        for (int r = 0; r < RUNS; ++r) visit(i, r);
      }
    };
    const auto read = [&](int i, int r, Values& h, Values& grad) {
      xs[i][r].unpack(h);
      grads[i][r].unpack(grad);
#pragma unroll
      for (int j = 0; j < kRun; ++j) h[j] = (h[j] - row_stats[i].x) * row_stats[i].y;
    };
    each_run([&](int i, int r) {
      xs[i][r] = Matrix<FORMAT>{x, rows, cols}.load(first + i, column(r));
      grads[i][r] = Matrix<FORMAT>{dz, rows, cols}.load(first + i, column(r));
      addends[i][r] = Matrix<FORMAT>{addend, addend ? rows : 0, cols}.load(first + i, column(r));
      row_stats[i] = stats[min(first + i, rows - 1)];
    });
    float terms[2 * kRows] = {};  // each row's sums of u and of u * h
    each_run([&](int i, int r) {
      Values h, grad;
      read(i, r, h, grad);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const float u = grad[j] * gains[r][j];
        terms[2 * i] += u;
        terms[2 * i + 1] = fmaf(u, h[j], terms[2 * i + 1]);
        dgamma[r][j] = fmaf(grad[j], h[j], dgamma[r][j]);
        dbeta[r][j] += grad[j];
      }
    });
    if (!dx) continue;
    sum_over_block(terms, parity);
    each_run([&](int i, int r) {
      Values h, grad, out;
      read(i, r, h, grad);
      addends[i][r].unpack(out);
      const float mean_u = rms ? 0.0f : terms[2 * i] * share, mean_uh = terms[2 * i + 1] * share;
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        out[j] = fmaf(row_stats[i].y, fmaf(-h[j], mean_uh, fmaf(grad[j], gains[r][j], -mean_u)), out[j]);
      }
      Matrix<FORMAT>{dx, rows, cols}.write(first + i, column(r), out);
    });
  }
  const Matrix<kFP32> sums{partials, 2 * gridDim.x, cols};
#pragma unroll kUnroll
  for (int r = 0; r < RUNS; ++r) {
    sums.write(blockIdx.x, column(r), dgamma[r]);
    sums.write(gridDim.x + blockIdx.x, column(r), dbeta[r]);
  }
}
