// Writes a source, rounded to ROUND, to a view in OUT: see store_view. A thread takes RUNS runs, and loads them all
// before it computes any.
#include "elementwise/source.cuh"

extern "C" __global__ void __launch_bounds__(256) map(SOURCE_PARAMETERS, char* out) {
  const Source source{SOURCE_ARGUMENTS};
  const Index first = Index(blockIdx.x) * blockDim.x * RUNS + threadIdx.x;
  const Size across = (cols + kRun - 1) / kRun;
  Size row[RUNS], col[RUNS];
  Loaded loaded[RUNS];
#pragma unroll
  for (int r = 0; r < RUNS; ++r) {
    const Index run = first + r * blockDim.x;
    row[r] = run < across ? 0 : min(run / across, Index(rows));
    col[r] = row[r] < rows ? (run - Index(row[r]) * across) * kRun : 0;
    loaded[r] = source.load(row[r], col[r]);
  }
#pragma unroll
  for (int r = 0; r < RUNS; ++r) {
    Values v;
    loaded[r].evaluate(v);
    if constexpr (OUT != ROUND) round_run<ROUND>(v);
    const auto place = [=](Size row, Size col) { return Index(OUT_PLACE); };
    store_view<OUT, OUT_SPACING>(out, source.extent, row[r], col[r], place, v);
  }
}
