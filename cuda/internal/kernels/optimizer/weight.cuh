// backend.WeightUpdate: the weight is in WEIGHT, and its copies follow targets.cuh.
//
// With KEEP_PATCH, the measuring launch holds the whole patch, for copies whose amaxes are not the tensor's. Otherwise
// rows pass through one at a time, in a loop short enough for the instruction cache.
#pragma once
#include "optimizer/state.cuh"
#include "quantizers/targets.cuh"

constexpr int kUnroll = KEEP_PATCH ? kRun : 2;

struct Weight {
  const UpdateArgs& t;
  const Place<false> at;
  State<WEIGHT> state;
  const float rate, shrink;
  const Seed seed;
  const unsigned stream, draw;
  void* const dense;
  const bool dense_bf16;

  __device__ Weight(const UpdateArgs& t, const Place<false>& at, const Control& step, Seed seed)
      : t(t),
        at(at),
        state(t.weight, at),
        rate(step.rate * t.rate_scale),
        shrink(1.0f - rate * t.decay),
        seed(seed),
        stream(t.stream),
        draw(step.draw),
        dense(MEASURE ? nullptr : t.dense),
        dense_bf16(t.dense_format == kBF16) {}

  // Moves row i of the patch against gain times direction.
  __device__ void update(int i, const Run<WEIGHT>& old, float gain, const Values& direction, Patch<kFP32>& patch) {
    const Size row = at.row + i;
    const RandomBits random(seed, stream, draw, row, at.col);
    const float stride = rate * gain;
    Values w;
    state.unpack(old, w);
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      w[j] = w[j] * shrink - stride * direction[j];
      if constexpr (WEIGHT == kFP16) w[j] = round_to_fp16_precision(w[j], random[j]);
    }
    state.keep(row, at.col, w);
    if constexpr (KEEP_PATCH) patch.rows[i] = Run<kFP32>::of(w);
    if (dense && dense_bf16) Matrix<kBF16>{dense, at.rows, at.cols}.write(row, at.col, w);
    if (dense && !dense_bf16) Matrix<kFP32>{dense, at.rows, at.cols}.write(row, at.col, w);
  }

  // Measures or writes the quantized copies, once every row is updated.
  __device__ void finish(Patch<kFP32>& patch) const {
    state.finish(at.first());
    if constexpr (KEEP_PATCH) {
      Targets{t.targets[0], t.targets[1]}.measure(patch, at, draw);
    } else if constexpr (MEASURE && (MEASURE_ROWS || MEASURE_COLS)) {
      float* amax = t.targets[MEASURE_ROWS ? 0 : 1].amax;
      state.kScaled ? warp_raise_to(amax, state.amax, state.found) : block_raise_to<0>(amax, state.amax);
    } else if constexpr (!MEASURE && Targets::present) {
      // The thread reads back what it has just written, from cache.
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        Values w;
        state.unpack_new(state.matrix.load(at.row + i, at.col), w);
        patch.rows[i] = Run<kFP32>::of(w);
      }
      const Targets own = {t.targets[0], t.targets[1]};
      own.write(patch, at, draw);
    }
  }
};
