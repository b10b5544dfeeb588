// backend.AdamW, with the gradient in GRAD and the moments in FIRST and SECOND.
#include "optimizer/direction.cuh"
#include "optimizer/weight.cuh"

struct Row {
  Run<WEIGHT> weight;
  Run<GRAD> grad;
  Run<FIRST> first;
  Run<SECOND> second;
};

extern "C" __global__ void __launch_bounds__(kTileThreads, MEASURE && !KEEP_PATCH ? 3 : 2)
    adamw(const AdamArgs* __restrict__ tensors, const TileArgs* __restrict__ tiles, float beta1, float beta2,
          float epsilon, Seed seed, const Control* control) {
  constexpr bool kReadAhead = FIRST != kFP32;  // one row of narrow state does not fill the memory system
  const Control step = *control;
  const TileArgs tile = own_tile(tiles);
  const AdamArgs& t = tensors[tile.tensor];
  const Place<false> at = place_in(tile.number, t.update.rows, t.update.cols);
  Weight weight(t.update, at, step, seed);
  State<FIRST> first(t.first, at);
  State<SECOND> second(t.second, at);
  const Gradient<GRAD> grad(t.grad, at, step);
  const auto load = [&](int i) {
    const Size row = i < kRun ? at.row + i : at.rows;
    return Row{weight.state.matrix.load(row, at.col), grad.matrix.load(row, at.col), first.matrix.load(row, at.col),
               second.matrix.load(row, at.col)};
  };

  if constexpr (kReadAhead) {
    prefetch_tile(weight.state.matrix, at), prefetch_tile(grad.matrix, at);
    prefetch_tile(first.matrix, at), prefetch_tile(second.matrix, at);
  }
  // Measuring needs only the weights that might raise the amax. One that is at most a known weight cannot be rounded
  // above it, so the result does not depend on what other blocks have found so far.
  constexpr bool kScreens = MEASURE && !KEEP_PATCH && WEIGHT != kFP32;
  float known = weight.state.found;
  Patch<kFP32> patch;
  Row next = load(kReadAhead ? 0 : kRun);
  if (step.non_finite) return;  // tested late, so that no other read waits for it
#pragma unroll kUnroll
  for (int i = 0; i < kRun; ++i) {
    const Row old = kReadAhead ? next : load(i);
    if constexpr (kReadAhead) next = load(i + 1);
    Values g, m, v, direction;
    grad.unpack(old.grad, g), first.unpack(old.first, m), second.unpack(old.second, v);
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      m[j] = beta1 * m[j] + (1.0f - beta1) * g[j];
      v[j] = beta2 * v[j] + (1.0f - beta2) * (g[j] * g[j]);
    }
    bool needed = true;
    if constexpr (kScreens) {
      Values w;
      weight.state.unpack(old.weight, w);
      needed = __any_sync(kAllLanes, !(bound_update(w, m, v, step.correct2, epsilon, weight.shrink,
                                                    weight.rate * step.correct1) <= known));
    }
    if (needed) {
      adam_direction(m, v, step.correct2, epsilon, direction);
      weight.update(i, old.weight, step.correct1, direction, patch);
      if (kScreens) known = fmaxf(known, warp_amax(weight.state.amax));
    }
    first.keep(at.row + i, at.col, m), second.keep(at.row + i, at.col, v);
  }
  first.finish(at.first()), second.finish(at.first());
  weight.finish(patch);
}
