// backend.Cast, a tile to a block, of a source that is rounded to ROUND. With MEASURE, it is the pass before the cast,
// which finds the amaxes that outgrow a tile. COPIES says that the source is a tensor in ROUND as it stands, NORM that
// it has a norm, and TRIM that it may not be zero where its inputs are, outside the matrix.
#include "elementwise/source.cuh"
#include "layers/norm.cuh"
#include "quantizers/column_sums.cuh"
#include "quantizers/targets.cuh"

struct Norm {
  const float *gamma, *beta;
  const float2* stats;
  bool zero_centered;
};

// Gives zeros outside the matrix.
__device__ inline Patch<ROUND> read_patch(const Source& source, const Norm& norm, const Place<false>& at) {
  Loaded loaded[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) loaded[i] = source.load(at.row + i, at.col);

  Patch<ROUND> patch;
  const Affine affine(norm.gamma, norm.beta, norm.zero_centered, at.col, NORM ? at.cols : 0);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    Values v;
    loaded[i].evaluate(v);
    if constexpr (NORM) affine.apply(v, norm.stats[min(at.row + i, at.rows - 1)]);
    patch.rows[i] = Run<ROUND>::of(v);
    if constexpr (COPIES) memcpy(&patch.rows[i], &loaded[i], sizeof(patch.rows[i]));
    if (TRIM && !at.holds(i, kRun - 1)) {
      trim(v, i, at);
      patch.rows[i] = Run<ROUND>::of(v);
    }
  }
  return patch;
}

extern "C" __global__ void __launch_bounds__(kTileThreads, BLOCKS)
    cast(SOURCE_PARAMETERS, const float* gamma, const float* beta, const float2* stats, int zero_centered, void* dense,
         const Targets* __restrict__ targets, float* sums, int accumulate, float* partials, unsigned* arrivals) {
  // Measuring runs backward: it starts on what the producer left in L2, and leaves there what the cast reads first.
  const Place<false> at = place_in(MEASURE ? gridDim.x - 1 - blockIdx.x : blockIdx.x, rows, cols);
  const Patch<ROUND> patch = read_patch({SOURCE_ARGUMENTS}, {gamma, beta, stats, zero_centered != 0}, at);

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
