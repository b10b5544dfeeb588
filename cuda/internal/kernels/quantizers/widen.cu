// backend.Widen, from FORMAT to OUT: the codes, and then the few elements that have a residual.
#include "quantizers/scales.cuh"
#include "quantizers/widened.cuh"

// A span has at most kThreads * kRuns runs.
constexpr int kThreads = 256, kRuns = 8;

struct Widen : WidenArgs {
  __device__ BlockScales<FACTORS> blocks() const { return {factors, row_shift, col_shift, cols}; }
  __device__ float tensor_scale() const { return scale ? *scale : 1.0f; }

  __device__ Size position(Index slot) const {
    return wide_positions ? static_cast<const unsigned*>(positions)[slot]
                          : static_cast<const unsigned short*>(positions)[slot];
  }

  // An element with its residual. It is nowhere if the slot is spare.
  struct Outlier {
    Index at = -1;
    float value;
  };

  __device__ Outlier outlier(Index slot, Size row, Size col) const {
    constexpr int kBits = Layout<FORMAT>::bits;
    const float residual = element<kBF16>(residuals, slot);
    const float code =
        decode<FORMAT>(Matrix<FORMAT>{codes, rows, cols}.at(row, 0)[col * kBits / 8] >> (col * kBits % 8));
    return {residual == 0.0f ? -1 : Index(row) * cols + col,
            saturate(saturate(code * blocks().at(row, col) * tensor_scale(), kFloatMax) + residual, Layout<OUT>::max)};
  }

  __device__ void put(Outlier o) const {
    if (o.at < 0) return;
    if constexpr (OUT == kFP32) {
      static_cast<float*>(out)[o.at] = o.value;
    } else {
      static_cast<unsigned short*>(out)[o.at] = encode_pair<kBF16>(o.value, 0.0f);
    }
  }
};

// A block takes span runs. With own_residual they are whole rows, whose residual it adds while they are still in cache.
extern "C" __global__ void __launch_bounds__(kThreads, 4)
    widen(const Widen* __restrict__ args, unsigned span, int own_residual) {
  const Widen w = *args;
  const unsigned across = (w.cols + kRun - 1) / kRun;
  const Size top = Index(blockIdx.x) * span / across;
  const unsigned own = Index(blockIdx.x) * span - Index(top) * across + threadIdx.x;
  const unsigned outliers = own_residual ? min(span / across, w.rows - top) * w.slots : 0;
  const auto outlier = [&](unsigned i) {
    const Index slot = Index(top) * w.slots + i;
    return i < outliers ? w.outlier(slot, top + i / w.slots, w.position(slot)) : Widen::Outlier{};
  };

  Run<FORMAT> runs[kRuns];
  Size rows[kRuns], cols[kRuns];
  float run_scales[kRuns];
  Size row = top + own / across, run = own % across;
#pragma unroll
  for (int r = 0; r < kRuns; ++r) {
    rows[r] = threadIdx.x + r * kThreads < span ? row : w.rows, cols[r] = run * kRun;
    runs[r] = Matrix<FORMAT>{w.codes, w.rows, w.cols}.load(rows[r], cols[r]);
    run_scales[r] = w.blocks().at(min(rows[r], w.rows - 1), cols[r]);
    row += kThreads / across, run += kThreads % across;
    if (run >= across) run -= across, ++row;
  }
  const Widen::Outlier early[2] = {outlier(threadIdx.x), outlier(kThreads + threadIdx.x)};
  const float tensor = w.tensor_scale();
#pragma unroll
  for (int r = 0; r < kRuns; ++r) {
    const Matrix<OUT> out{w.out, w.rows, w.cols};
    if constexpr (BY_COLUMN) {
      Values v;
      runs[r].unpack(v);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const float block = w.blocks().at(min(rows[r], w.rows - 1), min(cols[r] + j, w.cols - 1));
        v[j] = saturate(v[j] * block * tensor, Layout<OUT>::max);
      }
      out.write(rows[r], cols[r], v);
    } else {
      out.store(rows[r], cols[r], widened<OUT>(runs[r], run_scales[r], tensor));
    }
  }
  if (!own_residual) return;
  __syncthreads();
  w.put(early[0]), w.put(early[1]);
  for (unsigned i = 2 * kThreads + threadIdx.x; i < outliers; i += kThreads) w.put(outlier(i));
}

// A slot to a thread, for groups that are not short rows.
extern "C" __global__ void widen_outliers(const Widen* __restrict__ args, Index count) {
  const Widen w = *args;
  const Index slot = Index(blockIdx.x) * blockDim.x + threadIdx.x;
  if (slot >= count) return;
  const Index at = slot / w.slots * w.group_stride + Index(w.position(slot)) * w.stride;
  w.put(w.outlier(slot, at / w.cols, at % w.cols));
}
