// backend.Momentum, with the gradient in GRAD and the moment in FIRST. Each part counts as a tensor. One kernel writes
// each direction as it is, and a sum of squares for each tile. The other divides it by its norm, while a small model's
// are still in cache.
#include "optimizer/state.cuh"

extern "C" __global__ void __launch_bounds__(kTileThreads)
    momentum(const MomentumArgs* __restrict__ tensors, const TileArgs* __restrict__ tiles, float beta, float* squares,
             const Control* control) {
  const Control step = *control;
  const TileArgs tile = own_tile(tiles);
  const MomentumArgs& t = tensors[tile.tensor];
  const Place<false> at = place_in(tile.number, t.rows, t.cols);
  State<FIRST> first(t.first, at);
  const Gradient<GRAD> grad(t.grad, at, step);
  const Matrix<kBF16> x{t.x, t.x_rows, t.x_cols};
  if constexpr (FIRST != kFP32) prefetch_tile(first.matrix, at), prefetch_tile(grad.matrix, at);
  if (step.non_finite) return;
  float sum = 0.0f;
#pragma unroll 1
  for (Size row = at.row; row < at.row + kRun; ++row) {
    Values g, m, u;
    grad.unpack(grad.matrix.load(row, at.col), g), first.unpack(first.matrix.load(row, at.col), m);
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      const float fresh = (1.0f - beta) * g[j];
      m[j] = beta * m[j] + fresh;
      u[j] = beta * m[j] + fresh;
    }
    first.keep(row, at.col, m);
    if constexpr (!MEASURE) {
      x.write(row, at.col, u);  // loads outside the matrix gave the margin its zeros
      round_run<kBF16>(u);
#pragma unroll
      for (int j = 0; j < kRun; ++j) sum = fmaf(u[j], u[j], sum);
    }
  }
  first.finish(at.first());
  if constexpr (!MEASURE) {
    sum = block_reduce<0>(sum, 0.0f, Sum());
    if (threadIdx.x == 0) squares[blockIdx.x] = sum;
  }
}

// Every block of a matrix adds up the same squares in the same order.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    momentum_normalize(const MomentumArgs* __restrict__ tensors, const TileArgs* __restrict__ tiles,
                       const float* __restrict__ squares, float least, const Control* control) {
  const unsigned block = gridDim.x - 1 - blockIdx.x;  // the newest tiles first
  const TileArgs tile = tiles[block];
  const MomentumArgs& t = tensors[tile.tensor];
  const Place<false> at = place_in(tile.number, t.x_rows, t.x_cols);
  const Matrix<kBF16> x{t.x, at.rows, at.cols};
  const unsigned count = (at.rows + kTile - 1) / kTile * ((at.cols + kTile - 1) / kTile);
  Patch<kBF16> patch;
#pragma unroll
  for (int i = 0; i < kRun; ++i) patch.rows[i] = x.load(at.row + i, at.col);
  if (control->non_finite) return;
  double sum = 0.0;
  for (unsigned i = threadIdx.x; i < count; i += kTileThreads) sum += squares[block - tile.number + i];
  const float norm = round_to<kBF16>(fmaxf(sqrtf(float(block_reduce<0>(sum, 0.0, Sum()))), least));
  const float inverse = 1.0f / norm;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    Values u;
    patch.rows[i].unpack(u);
    // No quotient of two 8-bit significands is near enough a tie for the inverse's error to show in BF16.
    scale_run(u, inverse);
    x.write(at.row + i, at.col, u);
  }
}
