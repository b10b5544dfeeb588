// backend.Widen, from FORMAT to OUT: the codes, and then the few elements that have a residual.
#include "common/matrix.cuh"
#include "quantizers/scales.cuh"

constexpr int kThreads = 256, kAhead = 4;

struct Widen : WidenArgs {
  __device__ BlockScales<FACTORS> blocks() const { return {factors, row_shift, col_shift, cols}; }
  __device__ float tensor_scale() const { return scale ? *scale : 1.0f; }

  __device__ Size position(Index slot) const {
    return wide_positions ? static_cast<const unsigned*>(positions)[slot]
                          : static_cast<const unsigned short*>(positions)[slot];
  }

  __device__ void add_residual(Index slot, Size row, Size col) const {
    constexpr int kBits = Layout<FORMAT>::bits;
    const float residual = element<kBF16>(residuals, slot);
    const float code =
        decode<FORMAT>(Matrix<FORMAT>{codes, rows, cols}.at(row, 0)[col * kBits / 8] >> (col * kBits % 8));
    const float value =
        saturate(saturate(code * blocks().at(row, col) * tensor_scale(), kFloatMax) + residual, Layout<OUT>::max);
    if (residual == 0.0f) return;
    if constexpr (OUT == kFP32) {
      static_cast<float*>(out)[Index(row) * cols + col] = value;
    } else {
      static_cast<unsigned short*>(out)[Index(row) * cols + col] = encode_pair<kBF16>(value, 0.0f);
    }
  }
};

// A block takes span runs. With own_residual they are whole rows, whose residual it adds while they are still in cache.
extern "C" __global__ void __launch_bounds__(kThreads, 4)
    widen(const Widen* __restrict__ args, unsigned span, int own_residual) {
  const Widen w = *args;
  const unsigned across = (w.cols + kRun - 1) / kRun;
  const Size top = Index(blockIdx.x) * span / across;
  const unsigned skipped = Index(blockIdx.x) * span - Index(top) * across;
  const float tensor = w.tensor_scale();
  for (unsigned first = threadIdx.x; first < span; first += kAhead * kThreads) {
    Run<FORMAT> runs[kAhead];
    Size rows[kAhead], cols[kAhead];
    float run_scales[kAhead];
#pragma unroll
    for (int a = 0; a < kAhead; ++a) {
      const unsigned run = first + a * kThreads;
      rows[a] = run < span ? top + (skipped + run) / across : w.rows, cols[a] = (skipped + run) % across * kRun;
      runs[a] = Matrix<FORMAT>{w.codes, w.rows, w.cols}.load(rows[a], cols[a]);
      run_scales[a] = w.blocks().at(min(rows[a], w.rows - 1), cols[a]);
    }
#pragma unroll
    for (int a = 0; a < kAhead; ++a) {
      Values v;
      runs[a].unpack(v);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const float block =
            BY_COLUMN ? w.blocks().at(min(rows[a], w.rows - 1), min(cols[a] + j, w.cols - 1)) : run_scales[a];
        v[j] = saturate(v[j] * block * tensor, Layout<OUT>::max);
      }
      Matrix<OUT>{w.out, w.rows, w.cols}.write(rows[a], cols[a], v);
    }
  }
  if (!own_residual) return;
  __syncthreads();
  const unsigned slots = w.slots, count = min(span / across, w.rows - top) * slots;
  for (unsigned i = threadIdx.x; i < count; i += kThreads) {
    w.add_residual(Index(top) * slots + i, top + i / slots, w.position(Index(top) * slots + i));
  }
}

// A slot to a thread, for groups that are not short rows.
extern "C" __global__ void widen_outliers(const Widen* __restrict__ args, Index count) {
  const Widen w = *args;
  const Index slot = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (slot >= count) return;
  const Index at = slot / w.slots * w.group_stride + Index(w.position(slot)) * w.stride;
  w.add_residual(slot, at / w.cols, at % w.cols);
}
