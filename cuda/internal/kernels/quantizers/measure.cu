// backend.Measure of ORIGINAL against ROUNDED: a tally for each tile, then their total in a fixed order.
#include "quantizers/quantizer.cuh"

// reference.Tally. FP64 holds the square of any FP32 value.
struct Tally {
  float amax, step;
  double flushed, saturated, signal, noise;

  __device__ Tally of_block() const {
    return {block_reduce<0>(amax, 0.0f, Max()),   block_reduce<1>(step, 0.0f, Max()),
            block_reduce<2>(flushed, 0.0, Sum()), block_reduce<3>(saturated, 0.0, Sum()),
            block_reduce<4>(signal, 0.0, Sum()),  block_reduce<5>(noise, 0.0, Sum())};
  }
};

template <bool Transposed>
__device__ inline Place<Transposed> oriented(const Place<false>& at) {
  if constexpr (Transposed) {
    return at.transposed();
  } else {
    return at;
  }
}

// ceiling is the magnitude beyond which a value saturates, at a step of 1.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    measure_tiles(Size rows, Size cols, const void* original, const void* rounded, const float* rounded_scale,
                  const void* factors, int row_shift, int col_shift, const float* scale, float ceiling, Seed seed,
                  const Control* control, Tally* tallies) {
  const Place<false> place = place_in(blockIdx.x, rows, cols);
  Patch<ORIGINAL> patch;
#pragma unroll
  for (int i = 0; i < kRun; ++i) patch.rows[i] = Matrix<ORIGINAL>{original, rows, cols}.load(place.row + i, place.col);
  // A quantizer starts by transposing and transforming its patch, which is all that is wanted of it here.
  TargetArgs seeded = {};
  seeded.seed = seed;
  const Quantizer<Spec<kE4M3, 0, 0, kExact, kNearestEven, HADAMARD>, TRANSPOSED, ORIGINAL> cast(
      seeded, patch, oriented<TRANSPOSED>(place), control->draw);
  const auto& at = cast.at;
  const BlockScales<FACTORS> blocks{factors, row_shift, col_shift, at.cols};
  const float factor = rounded_scale ? *rounded_scale : 1.0f, tensor = scale ? *scale : 1.0f;
  Tally t = {cast.x.amax()};
  int flushed = 0, saturated = 0;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    Values x, y;
    cast.x.rows[i].unpack(x);
    Matrix<ROUNDED>{rounded, at.rows, at.cols}.read(at.row + i, at.col, y);
    scale_run(y, factor);
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      if (!at.holds(i, j)) continue;
      const float step = blocks.at(at.row + i, at.col + j) * tensor;
      const double value = x[j], difference = value - y[j];
      t.step = fmaxf(t.step, step), t.signal += value * value, t.noise += difference * difference;
      const bool lost = x[j] != 0.0f && y[j] == 0.0f;
      flushed += lost, saturated += !lost && fabsf(x[j]) > ceiling * step;
    }
  }
  t.flushed = flushed, t.saturated = saturated;
  t = t.of_block();
  if (threadIdx.x == 0) tallies[blockIdx.x] = t;
}

// reference.FinishMeasure, as one block.
extern "C" __global__ void __launch_bounds__(kTileThreads)
    measure_finish(const Tally* tallies, Index tiles, Index count, float* out) {
  Tally t = {};
  for (Index i = threadIdx.x; i < tiles; i += blockDim.x) {
    const Tally part = tallies[i];
    t.amax = fmaxf(t.amax, part.amax), t.step = fmaxf(t.step, part.step);
    t.flushed += part.flushed, t.saturated += part.saturated, t.signal += part.signal, t.noise += part.noise;
  }
  t = t.of_block();
  if (threadIdx.x != 0) return;
  out[0] = t.amax, out[1] = t.step, out[2] = t.flushed / double(count), out[3] = t.saturated / double(count);
  out[4] = t.noise == 0.0 ? 0.0 : t.noise / t.signal;
}
