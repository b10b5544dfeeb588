// A norm and its delayed cast in one pass. A block takes a whole strip of rows, or fewer if there is no transpose.
#include "layers/norm_rows.cuh"
#include "quantizers/strip.cuh"

extern "C" __global__ void __launch_bounds__(32 * WARPS, BLOCKS)
    norm_cast(Size rows, Size cols, const void* x, const float* gamma, const float* beta, float epsilon, int rms,
              int zero_centered, float2* stats, DELAYED_PARAMETERS, Control* control) {
  static_assert(!TRANSPOSED || WARPS * ROWS == Strip<ROUND>::kRows);
  const Size top = (gridDim.x - 1 - blockIdx.x) * WARPS * ROWS;  // the product left its last rows in L2
  Strip<ROUND> strip{{DELAYED_ARGUMENTS}, top, rows, cols};
  const NormRows held(x, top + threadIdx.x / 32 * ROWS, rows, cols, epsilon, rms, stats);
  held.normalize(gamma, beta, zero_centered,
                 [&](int i, int r, Values& v) { strip.write(Run<ROUND>::of(v), held.top + i, held.column(r)); });
  strip.finish(control);
}
