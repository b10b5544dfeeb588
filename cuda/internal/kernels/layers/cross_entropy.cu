// backend.CrossEntropy of logits in FORMAT, a row to a block. Its first CACHED columns wait in shared memory between
// the softmax's sum and its gradient, so that they cross the memory bus once each way.
#include "layers/softmax.cuh"

constexpr int kAhead = 4;

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS)
    cross_entropy(Size cols, void* logits, const int* targets, float* losses, float grad_scale, const float* counted,
                  const float* grad_factor, float* log_sums) {
  extern __shared__ uint4 shared[];
  Run<FORMAT>* cache = reinterpret_cast<Run<FORMAT>*>(__builtin_assume_aligned(shared, 16));
  const Size row = gridDim.x - 1 - blockIdx.x;  // the product left its last rows in L2
  const Matrix<FORMAT> matrix{logits, gridDim.x, cols};
  const RowLosses out{losses, log_sums};
  const int target = targets[row], width = cols, step = blockDim.x * kRun;
  if (counted && counted[row] == 0.0f) {
    if (threadIdx.x == 0) out.ignore(row);
    for (int col = threadIdx.x * kRun; col < width && grad_scale != 0.0f; col += step) matrix.write(row, col, Values{});
    return;
  }
  const float wanted = element<FORMAT>(logits, Index(row) * cols + target);

  float largest = kBelowLogits, sum = 0.0f;
  for (int first = threadIdx.x * kRun; first < width; first += kAhead * step) {
    Run<FORMAT> runs[kAhead];
#pragma unroll
    for (int a = 0; a < kAhead; ++a) runs[a] = matrix.load(row, first + a * step);
#pragma unroll
    for (int a = 0; a < kAhead; ++a) {
      const int col = first + a * step;
      if (col >= width) break;
      if (col < int(CACHED)) cache[col / kRun] = runs[a];
      Values v;
      runs[a].unpack(v);
      const float before = largest;
#pragma unroll
      for (int j = 0; j < kRun; ++j) largest = within(col, j, cols) ? fmaxf(largest, v[j]) : largest;
      if (largest != before) sum *= exp_below<FORMAT>(before, largest);
#pragma unroll
      for (int j = 0; j < kRun; ++j) sum += within(col, j, cols) ? exp_below<FORMAT>(v[j], largest) : 0.0f;
    }
  }
  const float overall = block_reduce<0>(largest, kBelowLogits, Max());
  sum = block_reduce<1>(largest == overall ? sum : sum * exp_below<FORMAT>(largest, overall), 0.0f, Sum());
  if (threadIdx.x == 0) out.write(row, overall, sum, wanted);
  if (grad_scale == 0.0f) return;

  if (grad_factor) grad_scale *= *grad_factor;
  const float factor = grad_scale / sum;
  const auto write_gradient = [&](const Run<FORMAT>& run, int col) {
    Values v;
    run.unpack(v);
#pragma unroll
    for (int j = 0; j < kRun; ++j)
      v[j] = fmaf(exp_below<FORMAT>(v[j], overall), factor, col + j == target ? -grad_scale : 0.0f);
    matrix.write(row, col, v);
  };
  // What was not cached goes first, while it is still in L2.
  for (int first = int(CACHED) + threadIdx.x * kRun; first < width; first += kAhead * step) {
    Run<FORMAT> runs[kAhead];
#pragma unroll
    for (int a = 0; a < kAhead; ++a) runs[a] = matrix.load(row, first + a * step);
#pragma unroll
    for (int a = 0; a < kAhead && first + a * step < width; ++a) write_gradient(runs[a], first + a * step);
  }
#pragma unroll 2
  for (int col = threadIdx.x * kRun; col < int(CACHED); col += step) write_gradient(cache[col / kRun], col);
}
