// backend.Cast, a tile to a block. With MEASURE, it is the pass before the cast, which finds the amaxes that outgrow a
// tile.
#include "column_sums.cuh"
#include "source.cuh"
#include "targets.cuh"

extern "C" __global__ void __launch_bounds__(kTileThreads, BLOCKS)
    cast(Size rows, Size cols, const void* x, const void* y, const float* scale, const float* gamma, const float* beta,
         const float2* stats, int zero_centered, void* dense, const Targets* __restrict__ targets, float* sums,
         int accumulate, float* partials, unsigned* arrivals, Control* control) {
  // Measuring runs backward: it starts on what the producer left in L2, and leaves there what the cast reads first.
  const Place<false> at = place_in(MEASURE ? gridDim.x - 1 - blockIdx.x : blockIdx.x, rows, cols);
  Patch patch;
  Source{x, y, scale, gamma, beta, stats, zero_centered != 0}.read(at, patch);
  // What outlasts the casts is taken first, so that the patch's registers are free as soon as they are encoded.
  Values column_sums = {};
#pragma unroll
  for (int i = 0; i < kRun; ++i) add_run(column_sums, patch[i]);
  if constexpr (DENSE != kAbsent) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) Matrix<DENSE>{dense, rows, cols}.write(at.row + i, at.col, patch[i]);
  }
  if constexpr (MEASURE) {
    targets->measure(patch, at);
  } else if constexpr (Targets::present) {
    float probed = 0.0f;
#pragma unroll
    for (int i = 0; i < kRun * kRun; ++i) probed = probe(probed, patch[i / kRun][i % kRun]);
    const Targets own = *targets;
    own.write(patch, at, control->draw);
    report(probed, control);
  }
  if constexpr (SUMS) ColumnSums{sums, accumulate != 0, partials, arrivals}.add(column_sums, at);
}
