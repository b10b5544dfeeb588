// A backend.Cast of attention's result, as an epilogue on Hopper, with the bits that cast.cu would give. The result is
// Out, or the one tensor that holds dQ, dK and dV. Heads are whole panels, and sequences whole tiles.
//
// A warpgroup leaves its rounded sums in shared memory. From there each warp takes 32 rows of a panel, a patch to a
// thread. KEEP says that the result is written too, and SUMS that the warp leaves its columns' sums in partials.
#pragma once

#include "attention/attention_tile.cuh"
#include "common/staged.cuh"
#include "ptx/tma.cuh"
#include "quantizers/column_sums.cuh"
#include "quantizers/delayed.cuh"

namespace attention {

static_assert(kWidth == kTileWidth && kPanelWidth == Place<false>::kWarpCols);

struct Epilogue {
  static constexpr int kWarpRows = Place<false>::kWarpRows, kWarpsDown = kTileRows / kWarpRows;
  static constexpr int kWarps = kWarpgroupThreads / 32, kWarpsPerTile = kWarpsDown * kWidth / kPanelWidth;
  typedef DelayedQuantizer<kBF16> Quantizer;

  Quantizer quantizer;

  ATTENTION_INLINE explicit Epilogue(const Problem& problem)
      : quantizer(problem.cast.codes, problem.cast.transposed_codes, problem.cast.targets) {}

  // run takes the results of consecutive sources, and as many tiles from spare on.
  template <class... Results>
  ATTENTION_INLINE void run(const Problem& problem, WorkItem item, Tile spare, Source first,
                            const Results&... results) {
    sync_warpgroup();
    (stage({spare.address + (results.source - first) * kTileBytes}, results.sum, results.factors), ...);
    // The copy engine refills resident tiles. Any later, this would wait for the stores below.
    if (!kResidentInRegisters) ptx::publish_shared();
    sync_warpgroup();
    const Size rows = problem.batch * problem.queries, cols = (first == kOut ? 1 : 3) * problem.heads * kWidth;
    // The shuffle shows the compiler that it is uniform. Otherwise it would keep every descriptor in a vector register.
    const unsigned warp = __shfl_sync(kWholeWarp, warp_row() / 16, 0), parts = sizeof...(results) * kWarpsPerTile;
#pragma unroll 1
    for (unsigned done = 0; done < parts && (parts >= kWarps || warp < parts); done += kWarps) {
      const unsigned part = done + warp;
      const unsigned row = part % kWarpsDown * kWarpRows + lane() / 8 * kRun, panel = part % kWarpsPerTile / kWarpsDown;
      const unsigned column = panel * kPanelWidth + lane() % 8 * kRun, which = part / kWarpsPerTile;
      const Place<false> at{rows, cols, item.sequence * problem.queries + item.first + row,
                            problem.column(first, item) + which * problem.heads * kWidth + column};
      cast({spare.address + which * kTileBytes}, row, column, at,
           first == kOut ? problem.out : problem.gradients.q.start, problem.cast.partials);
    }
  }

  ATTENTION_INLINE void finish(const Problem& problem) const { quantizer.finish(problem.cast.control); }

 private:
  ATTENTION_INLINE static void sync_warpgroup() {
    ptx::sync_named(1 + threadIdx.x / kWarpgroupThreads, kWarpgroupThreads);
  }

  ATTENTION_INLINE static void stage(Tile tile, const Sum& sum, const float (&factors)[2]) {
#pragma unroll
    for (int column = 0; column < kWidth; column += 16) {
      unsigned pairs[4];
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const int i = column / 2 + 2 * j;
        pairs[j] = ptx::pack_bf16(sum[i] * factors[half_of(i)], sum[i + 1] * factors[half_of(i)]);
      }
      ptx::store_matrices(tile.fragment(column), pairs);
    }
  }

  ATTENTION_INLINE void cast(Tile tile, int row, int column, const Place<false>& at, void* dense, float* partials) {
    Patch<kBF16> patch;
#pragma unroll
    for (int i = 0; i < kRun; i++) patch.rows[i] = load_staged(tile.chunk(row + i, column));
    Patch<Quantizer::kFormat> codes;
    Values sums = {};
#pragma unroll
    for (int i = 0; i < kRun; i++) {
      Values v;
      patch.rows[i].unpack(v);
      add_run(sums, v);
      codes.rows[i] = quantizer.write(patch.rows[i], {at.rows, at.cols, at.row + i, at.col});
    }
    quantizer.write_transposed(codes, at);
    if constexpr (KEEP) store_patch(dense, at, patch);
    if constexpr (SUMS) {
      const Size left = at.col / kPanelWidth * kPanelWidth;
      ColumnSums::gather(sums, partials + ColumnSums::partial_at<kWarpRows>(at.row, left, at.cols));
    }
  }
};

}  // namespace attention
