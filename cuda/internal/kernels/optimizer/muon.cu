// backend.Muon. X has zeros in its margin, so what lies outside the weight changes no amax.
#include "optimizer/weight.cuh"

struct Row {
  Run<WEIGHT> weight;
  Run<kBF16> x;
  float gain;
};

extern "C" __global__ void __launch_bounds__(kTileThreads, 2)
    muon(const MuonArgs* __restrict__ tensors, const TileArgs* __restrict__ tiles,
         const MuonPartArgs* __restrict__ parts, Seed seed, const Control* control) {
  const Control step = *control;
  const TileArgs tile = own_tile(tiles);
  const MuonArgs& t = tensors[tile.tensor];
  const Place<false> at = place_in(tile.number, t.update.rows, t.update.cols);
  Weight weight(t.update, at, step, seed);
  unsigned number = t.first_part;
  MuonPartArgs part = parts[number];
  const auto load = [&](int i) {
    const Size row = i < kRun ? at.row + i : at.rows;
    while (row >= part.first + part.rows && number < t.last_part) part = parts[++number];
    const Matrix<kBF16> x{part.x, part.rows, part.x_cols};
    return Row{weight.state.matrix.load(row, at.col), x.load(row - part.first, at.col), part.gain};
  };

  prefetch_tile(weight.state.matrix, at);
  Patch<kFP32> patch;
  Row next = load(0);
  if (step.non_finite) return;
#pragma unroll kUnroll
  for (int i = 0; i < kRun; ++i) {
    const Row old = next;
    next = load(i + 1);
    Values direction;
    old.x.unpack(direction);
    weight.update(i, old.weight, old.gain, direction, patch);
  }
  weight.finish(patch);
}
