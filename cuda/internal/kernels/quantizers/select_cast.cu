// A cast to CODES that clamps each short row and scales it by RULE, in the warp that selects its bounds.
#include "quantizers/radix.cuh"
#include "quantizers/scales.cuh"
#include "quantizers/select_short.cuh"
#include "common/patch.cuh"

extern "C" __global__ void __launch_bounds__(32, RUNS <= 4 ? 32 : 20)
    select_cast(const void* x, Size cols, unsigned low_rank, unsigned high_rank, Size slots, unsigned short* positions,
                unsigned short* residuals, void* codes, float* block_scales, float epsilon, Control* control) {
  const Size row = gridDim.x - 1 - blockIdx.x;  // the last rows are still in L2
  const Group group = {x, Index(row) * cols, cols, cols, 1, 0};
  const ShortGroup held(group.row());
  const float low = held.kth<kBottom>(low_rank + 1), high = held.kth<kTop>(cols - high_rank);
  const bool numbers = __all_sync(kAllLanes, held.numbers == ~0u);

  unsigned stored, probed = 0;
  const float scale = block_scale<CODES, RULE>(fmaxf(fabsf(low), fabsf(high)), 1.0f, epsilon, stored);
  if (threadIdx.x == 0) block_scales[row] = __uint_as_float(stored);
#pragma unroll
  for (int r = 0; r < RUNS; ++r) {
    const Size col = (r * 32 + threadIdx.x) * kRun;
    if (r == RUNS - 1 && col >= cols) break;
    Run<kBF16> run = {{held.words[4 * r], held.words[4 * r + 1], held.words[4 * r + 2], held.words[4 * r + 3]}};
    if (!numbers) run = group.row().load(0, col);
    probed = Patch<kBF16>::probe_run(probed, run);
#pragma unroll
    for (unsigned& word : run.words) word = clamped<kBottom>(clamped<kTop>(word, pair_of(high)), pair_of(low));
    Values v;
    run.unpack(v);
    scale_run(v, scale);
    Matrix<CODES>{codes, gridDim.x, cols}.write(row, col, v);
  }
  report(Patch<kBF16>::fold_probe(probed), control);

  if (!residuals) return;
  __syncwarp();
  positions += Index(row) * slots, residuals += Index(row) * slots;
  numbers ? held.list(group.row(), low, high, slots, positions, residuals)
          : fill_slots(group, low, high, slots, positions, residuals);
}
