// backend.Cast, a tile to a block, of a source that is rounded to ROUND. With MEASURE, it is the pass before the cast,
// which finds the amaxes that outgrow a tile. COPIES says that the source is a tensor in ROUND as it stands, NORM that
// it has a norm, and TRIM that it may not be zero where its inputs are, outside the matrix.
//
// A thread has registers for a whole patch of only a few inputs. Those with a bit in LATE, which are small enough to
// be cached, are loaded a row at a time. Where the others repeat in each of PARTS equal ranges of columns, a block
// loads them once and casts a tile of each range.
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
__device__ inline void read_patches(Patch<ROUND> (&patches)[PARTS], const Source& source, const Norm& norm,
                                    const Place<false>& first) {
  Loaded loaded[kRun];
#pragma unroll
  for (int i = 0; i < kRun; ++i) source.load_into<~unsigned(LATE)>(loaded[i], first.row + i, first.col);

  const Affine affine(norm.gamma, norm.beta, norm.zero_centered, first.col, NORM ? first.cols : 0);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      const Place<false> at = first.in_part(part, PARTS);
      Run<ROUND>& run = patches[part].rows[i];
      source.load_into<LATE>(loaded[i], at.row + i, at.col);
      Values v;
      loaded[i].evaluate(v);
      if constexpr (NORM) affine.apply(v, norm.stats[min(at.row + i, at.rows - 1)]);
      run = Run<ROUND>::of(v);
      if constexpr (COPIES) memcpy(&run, &loaded[i], sizeof(run));
      if (TRIM && !at.holds(i, kRun - 1)) {
        trim(v, i, at);
        run = Run<ROUND>::of(v);
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(kTileThreads, BLOCKS)
    cast(SOURCE_PARAMETERS, const float* gamma, const float* beta, const float2* stats, int zero_centered, void* dense,
         const Targets* __restrict__ targets, float* partials) {
  // Measuring runs backward: it starts on what the producer left in L2, and leaves there what the cast reads first.
  Place<false> first = place_in(MEASURE ? gridDim.x - 1 - blockIdx.x : blockIdx.x, rows, cols / PARTS);
  first.cols = cols;
  Patch<ROUND> patches[PARTS];
  read_patches(patches, {SOURCE_ARGUMENTS}, {gamma, beta, stats, zero_centered != 0}, first);

#pragma unroll
  for (int part = 0; part < PARTS; ++part) {
    if (part > 0) __syncthreads();  // the parts use the same shared memory
    const Patch<ROUND>& patch = patches[part];
    const Place<false> at = first.in_part(part, PARTS);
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
      targets->measure(patch, at, control->draw);
    } else if constexpr (Targets::present) {
      const float probed = patch.probed();
      const Targets own = *targets;
      own.write(patch, at, control->draw);
      report(probed, control);
    }
    if constexpr (SUMS) ColumnSums::leave(column_sums, at, partials);
  }
}
