// backend.AddFP8 of an ADDEND into a sum in FORMAT, as two launches: the amax, then the cast. With no barrier across
// blocks, it cannot hang on a small GPU or beside another stream.
#include "common/matrix.cuh"
#include "quantizers/scales.cuh"

constexpr int kThreads = 256, kRuns = 4;

// What the first launch tells the second, which overwrites the old scale while it still needs it.
struct Handover {
  float amax, old_scale;
};

// A block's share of count elements, as one row.
template <int F>
__device__ inline Matrix<F> part(const void* data, Index count, unsigned block) {
  constexpr Index kLength = kThreads * kRuns * kRun;
  return {static_cast<const char*>(data) + block * kLength * Layout<F>::bits / 8, 1,
          Size(min(kLength, count - block * kLength))};
}

template <typename Visit>
__device__ inline void each_total(unsigned block, Index count, const void* sum, float old_scale, const void* addend,
                                  Visit visit) {
  const auto start = [](int r) { return (r * kThreads + threadIdx.x) * kRun; };
  Run<FORMAT> codes[kRuns];
  Run<ADDEND> addends[kRuns];
#pragma unroll
  for (int r = 0; r < kRuns; ++r) {
    codes[r] = part<FORMAT>(sum, count, block).load(0, start(r));
    addends[r] = part<ADDEND>(addend, count, block).load(0, start(r));
  }
#pragma unroll
  for (int r = 0; r < kRuns; ++r) {
    Values total, other;
    codes[r].unpack(total);
    addends[r].unpack(other);
    scale_run(total, old_scale);
    round_run<ADDEND>(total);
    add_run(total, other);
    round_run<ADDEND>(total);
    visit(start(r), total);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads)
    add_fp8_measure(Index count, const void* sum, const float* scale, const void* addend, Handover* handover,
                    Control* control) {
  float amax = 0.0f, probed = 0.0f;
  each_total(gridDim.x - 1 - blockIdx.x, count, sum, *scale, addend, [&](Size, const Values& total) {
    amax = run_amax(total, amax);
#pragma unroll
    for (int j = 0; j < kRun; ++j) probed = probe(probed, total[j]);
  });
  report(probed, control);
  block_raise_to<0>(&handover->amax, amax);
  if (blockIdx.x == 0 && threadIdx.x == 0) handover->old_scale = *scale;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    add_fp8_write(Index count, void* sum, float* scale, const void* addend, const Handover* handover) {
  const float amax = handover->amax, old_scale = handover->old_scale;
  const float factor =
      amax > 0.0f && finite(amax) ? scale_for(amax, Layout<FORMAT>::max, 0.0f, true) : 1.0f / old_scale;
  each_total(blockIdx.x, count, sum, old_scale, addend, [&](Size start, Values& total) {
    scale_run(total, factor);
    part<FORMAT>(sum, count, blockIdx.x).write(0, start, total);
  });
  if (blockIdx.x == 0 && threadIdx.x == 0) scale[0] = 1.0f / factor, scale[1] = amax;
}
