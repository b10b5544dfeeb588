// backend.Cast, a tile to a block. With MEASURE, it is the pass before the cast, which finds the amaxes that outgrow a
// tile.
#include "quantizers/column_sums.cuh"
#include "quantizers/source.cuh"
#include "quantizers/targets.cuh"

extern "C" __global__ void __launch_bounds__(kTileThreads, BLOCKS)
    cast(Size rows, Size cols, const void* x, const void* y, const float* scale, const float* gamma, const float* beta,
         const float2* stats, int zero_centered, void* dense, const Targets* __restrict__ targets, float* sums,
         int accumulate, float* partials, unsigned* arrivals, Control* control) {
  // Measuring runs backward: it starts on what the producer left in L2, and leaves there what the cast reads first.
  const Place<false> at = place_in(MEASURE ? gridDim.x - 1 - blockIdx.x : blockIdx.x, rows, cols);
  const Patch<ROUND> patch = Source{x, y, scale, gamma, beta, stats, zero_centered != 0}.read(at);
  Values column_sums = {};
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    Values v;
    patch.rows[i].unpack(v);
    add_run(column_sums, v);
    if constexpr (DENSE != kAbsent && DENSE != ROUND) Matrix<DENSE>{dense, rows, cols}.write(at.row + i, at.col, v);
  }
  if constexpr (DENSE == ROUND) store_patch(dense, at, patch);
  if constexpr (MEASURE) {
    targets->measure(patch, at);
  } else if constexpr (Targets::present) {
    const float probed = patch.probed();
    const Targets own = *targets;
    own.write(patch, at, control->draw);
    report(probed, control);
  }
  if constexpr (SUMS) ColumnSums{sums, accumulate != 0, partials, arrivals}.add(column_sums, at);
}
