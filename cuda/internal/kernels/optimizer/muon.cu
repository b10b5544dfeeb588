// backend.Muon. X has zeros in its margin, so what lies outside the weight changes no amax.
#include "optimizer/weight.cuh"

struct Row {
  Run<WEIGHT> weight;
  Run<kBF16> x;
};

extern "C" __global__ void __launch_bounds__(kTileThreads, 2)
    muon(const MuonArgs* __restrict__ tensors, const TileArgs* __restrict__ tiles, Seed seed, const Control* control) {
  const Control step = *control;
  const TileArgs tile = own_tile(tiles);
  const MuonArgs& t = tensors[tile.tensor];
  const Place<false> at = place_in(tile.number, t.update.rows, t.update.cols);
  Weight weight(t.update, at, step, t.gain, seed);
  const Matrix<kBF16> x{t.x, at.rows, t.x_cols};
  const auto load = [&](int i) {
    const Size row = i < kRun ? at.row + i : at.rows;
    return Row{weight.state.matrix.load(row, at.col), x.load(row, at.col)};
  };

  prefetch_tile(weight.state.matrix, at), prefetch_tile(x, at);
  Patch<kFP32> patch;
  Row next = load(0);
  if (step.non_finite) return;
#pragma unroll kUnroll
  for (int i = 0; i < kRun; ++i) {
    const Row old = next;
    next = load(i + 1);
    Values direction;
    old.x.unpack(direction);
    weight.update(i, old.weight, direction, patch);
  }
  weight.finish(patch);
}
