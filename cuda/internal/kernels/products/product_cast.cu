// product.cuh, whose epilogue is a backend.Cast of a BF16 formula, with the bits that cast.cu would give. The inputs
// that are views of the product come from shared memory. RAGGED says that the matrix is not whole tiles.
//
// Each panel of the product gives a panel of the cast, or one in each of PARTS as in cast.cu. Where the panels are
// halves of a row, both together give one. Each thread takes a patch of it. The inputs with a bit in STAGED are the
// product's, and those in EARLY come from memory: all of these are loaded BATCH rows at a time.
//
// Unless SECOND_CODES is kAbsent, SECOND_FORMULA of the same inputs is cast too, and written transposed. What the two
// formulas have in common, as an activation and its slope do, is computed once.
#include "products/product_view.cuh"

// After the view, which it instantiates.
#include "elementwise/source.cuh"
#include "products/product.cuh"
#include "quantizers/column_sums.cuh"
#include "quantizers/delayed.cuh"

using namespace product;

struct Epilogue {
  static constexpr int kCastPanels = PANEL_STEP == kPanelCols ? kPanels : 1;
  typedef DelayedQuantizer<kBF16> Quantizer;
  typedef DelayedQuantizer<kBF16, SECOND_CODES, false, true> Second;
  static_assert(!Second::kPresent || PARTS == 1);

  const Source source;
  void* dense;
  float* partials;
  Control* control;
  Quantizer quantizer;
  Second second;

  // Waiting for the sum leaves time to reach L2, but no registers to load into.
  __device__ void prepare(Tile tile) const {
#pragma unroll
    for (int panel = 0; panel < kCastPanels; ++panel)
      source.prefetch<EARLY>(tile.top + threadIdx.x % kTile, tile.column(panel));
  }

  __device__ __forceinline__ void run(Tile tile) {
    const Size rows = source.extent.rows, cols = source.extent.cols, lane = threadIdx.x % 32;
    if (RAGGED && tile.top >= rows) return;
#pragma unroll 1
    for (int panel = 0; panel < kCastPanels; ++panel) {
      if (RAGGED && tile.column(panel) >= cols / PARTS) break;
      cast({rows, cols, tile.top + warp_top() + lane / 8 * kRun, tile.column(panel) + lane % 8 * kRun}, panel);
    }
    if constexpr (SUMS) leave_sums(tile);
  }

  __device__ void finish() const { quantizer.finish(control), second.finish(control); }

 private:
  __device__ __forceinline__ void cast(const Place<false>& first, int panel) {
    Patch<Quantizer::kFormat> codes[PARTS];
    Patch<Second::kFormat> second_codes;
    Values sums[PARTS] = {};
    Loaded loaded[BATCH];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i % BATCH == 0) {
#pragma unroll
        for (int j = 0; j < BATCH; ++j) source.load_into<EARLY>(loaded[j], first.row + i + j, first.col);
#pragma unroll
        for (int j = 0; j < BATCH; ++j) source.load_into<STAGED>(loaded[j], first.row + i + j, first.col);
      }
#pragma unroll
      for (int part = 0; part < PARTS; ++part) {
        const Place<false> at = first.in_part(part, PARTS);
        source.load_into<~unsigned(EARLY | STAGED)>(loaded[i % BATCH], at.row + i, at.col);
        Values v;
        loaded[i % BATCH].evaluate(v);
        Run<kBF16> run = Run<kBF16>::of(v);
        if (RAGGED && !at.holds(i, 0)) run = {};
        run.unpack(v);
        add_run(sums[part], v);
        if constexpr (DENSE) Matrix<kBF16>{dense, at.rows, at.cols}.store(at.row + i, at.col, run);
        codes[part].rows[i] = quantizer.write(run, {at.rows, at.cols, at.row + i, at.col});
        if constexpr (Second::kPresent) {
          loaded[i % BATCH].evaluate(v, [](const float (&x)[kInputs]) { SECOND_FORMULA });
          second_codes.rows[i] = second.write(!RAGGED || at.holds(i, 0) ? Run<kBF16>::of(v) : Run<kBF16>{}, at);
        }
      }
    }
    if constexpr (Second::kPresent) second.write_transposed(second_codes, first);
    if (SUMS) await_staged();
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      quantizer.write_transposed(codes[part], first.in_part(part, PARTS));
      if (SUMS) ColumnSums::gather(sums[part], warp_sums(panel, warp_top(), part));
    }
  }

  // A warp's sums take the place of its staged rows, once it has read those.
  __device__ static float* warp_sums(int panel, unsigned top, int part) {
    return Shared::generic<float>(Shared::staged(panel, top, 0)) + part * kPanelCols;
  }

  // As ColumnSums::leave would leave them.
  __device__ void leave_sums(Tile tile) const {
    const Size cols = source.extent.cols, panel = threadIdx.x % kTile / kPanelCols, own = threadIdx.x % kPanelCols;
    sync_worker();
    if (panel >= kCastPanels || tile.column(panel) >= cols / PARTS) return;
#pragma unroll
    for (int part = 0; part < PARTS; ++part) {
      float sum = 0.0f;
#pragma unroll
      for (int top = 0; top < kTile; top += kWarpRows) sum += warp_sums(panel, top, part)[own];
      partials[ColumnSums::partial_at(tile.top, tile.column(panel) + part * (cols / PARTS) + own, cols)] = sum;
    }
  }
};

extern "C" __global__ void PRODUCT_KERNEL product_cast(SOURCE_PARAMETERS, PRODUCT_PARAMETERS, void* dense,
                                                       DELAYED_PARAMETERS, float* partials, void* second_codes,
                                                       const TargetArgs* __restrict__ second_targets) {
  run({PRODUCT_ARGUMENTS}, [&] {
    return Epilogue{
        {SOURCE_ARGUMENTS}, dense, partials, control, {DELAYED_ARGUMENTS}, {nullptr, second_codes, second_targets}};
  });
}
