// backend.AdamW for many tensors of one kind, a tile to a block: the state is in WEIGHT, GRAD, FIRST and SECOND, and
// the copies follow targets.cuh.
//
// A scale depends on the amax of values that are not known until they are updated. So where there is one, a MEASURE
// launch first computes the update and keeps nothing but amaxes; the second computes it again, and writes everything.
#include "quantizers/targets.cuh"

// What the measuring launch leaves for a scaled tensor. The other overwrites the old scale while it still needs it.
struct Measured {
  float amax, old_scale;
};

// One tensor of the state, as a thread reads it and writes it back.
template <int F, int Slot>
struct State {
  static constexpr bool kScaled = F != kFP32;
  const Matrix<F> matrix;
  float* const scale;
  Measured* const measured;
  float old_scale = 1.0f, factor = 1.0f, inverse = 1.0f, amax = 0.0f;

  __device__ State(const StoredArgs& stored, const AdamArgs& t)
      : matrix{stored.codes, t.rows, t.cols}, scale(stored.scale), measured(t.measured + Slot) {
    if constexpr (kScaled && MEASURE) {
      old_scale = *scale;
    } else if constexpr (kScaled) {
      old_scale = measured->old_scale, amax = measured->amax;
      factor = scale_for(amax, Layout<F>::max, 0.0f, true), inverse = 1.0f / factor;
    }
  }

  __device__ void unpack(const Run<F>& run, Values& v) const {
    run.unpack(v);
    if constexpr (kScaled) scale_run(v, old_scale);
  }

  // Leaves in v the values as they are stored.
  __device__ void keep(Size row, Size col, Values& v) {
    if constexpr (MEASURE) {
      amax = run_amax(v, amax);
    } else {
      if constexpr (kScaled) scale_run(v, factor);
      const Run<F> run = Run<F>::of(v);
      matrix.store(row, col, run);
      unpack_new(run, v);
    }
  }

  __device__ void unpack_new(const Run<F>& run, Values& v) const {
    run.unpack(v);
    if constexpr (kScaled) scale_run(v, inverse);
  }

  __device__ void finish(bool first) const {
    if constexpr (kScaled && MEASURE) {
      block_raise_to<2 + Slot>(&measured->amax, amax);
      if (first) measured->old_scale = old_scale;
    } else if constexpr (kScaled) {
      if (first) scale[0] = inverse, scale[1] = amax;
    }
  }
};

// Asks L2 for a whole tile at once. A row at a time, narrow state would reach memory as scattered 64-byte requests.
template <int F>
__device__ inline void prefetch_tile(const Matrix<F>& matrix, const Place<false>& at) {
  constexpr int kLine = 128 * 8 / Layout<F>::bits, kLines = kTile / kLine;
  const Size row = at.row / kTile * kTile + threadIdx.x / kLines;
  const Size col = at.col / kTile * kTile + threadIdx.x % kLines * kLine;
  if (threadIdx.x < kTile * kLines && row < at.rows && col < at.cols) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(matrix.at(row, col)));
  }
}

struct Row {
  Run<WEIGHT> weight;
  Run<GRAD> grad;
  Run<FIRST> first;
  Run<SECOND> second;
};

// With KEEP_PATCH, the measuring launch holds the whole patch, for copies whose amaxes are not the tensor's. Otherwise
// rows pass through one at a time, in a loop short enough for the instruction cache.
extern "C" __global__ void __launch_bounds__(kTileThreads, 2)
    adamw(const AdamArgs* __restrict__ tensors, const AdamTileArgs* __restrict__ tiles, float beta1, float beta2,
          float epsilon, Seed seed, const Control* control) {
  constexpr int kUnroll = KEEP_PATCH ? kRun : 1;
  constexpr bool kReadAhead = FIRST != kFP32;  // one row of narrow state does not fill the memory system
  const Control step = *control;
  const AdamTileArgs tile = tiles[MEASURE ? gridDim.x - 1 - blockIdx.x : blockIdx.x];
  const AdamArgs& t = tensors[tile.tensor];
  const Place<false> at = place_in(tile.number, t.rows, t.cols);
  State<WEIGHT, 0> weight(t.weight, t);
  State<FIRST, 1> first(t.first, t);
  State<SECOND, 2> second(t.second, t);
  const Matrix<GRAD> grad{t.grad.codes, at.rows, at.cols};
  const float grad_scale = GRAD == kFP32 ? 1.0f : *t.grad.scale;
  const float rate = step.rate * t.rate_scale, shrink = 1.0f - rate * t.decay, stride = rate * step.correct1;
  const unsigned stream = t.stream;
  void* const dense = MEASURE ? nullptr : t.dense;
  const bool dense_bf16 = t.dense_format == kBF16;
  const auto load = [&](int i) {
    const Size row = i < kRun ? at.row + i : at.rows;
    return Row{weight.matrix.load(row, at.col), grad.load(row, at.col), first.matrix.load(row, at.col),
               second.matrix.load(row, at.col)};
  };

  if constexpr (kReadAhead) {
    prefetch_tile(weight.matrix, at), prefetch_tile(grad, at);
    prefetch_tile(first.matrix, at), prefetch_tile(second.matrix, at);
  }
  Patch<kFP32> patch;
  Row next = load(kReadAhead ? 0 : kRun);
  if (step.non_finite) return;  // tested late, so that no other read waits for it
#pragma unroll kUnroll
  for (int i = 0; i < kRun; ++i) {
    const Row old = kReadAhead ? next : load(i);
    if constexpr (kReadAhead) next = load(i + 1);
    const Size row = at.row + i;
    Values w, g, m, v;
    weight.unpack(old.weight, w), first.unpack(old.first, m), second.unpack(old.second, v);
    old.grad.unpack(g);
    if constexpr (GRAD != kFP32) scale_run(g, grad_scale);
    scale_run(g, step.grad_factor);
    const RandomBits random(seed, stream, step.draw, row, at.col);
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      m[j] = beta1 * m[j] + (1.0f - beta1) * g[j];
      v[j] = beta2 * v[j] + (1.0f - beta2) * (g[j] * g[j]);
      w[j] = w[j] * shrink - stride * (m[j] / (sqrtf(v[j]) * step.correct2 + epsilon));
      if constexpr (WEIGHT == kFP16) w[j] = round_to_fp16_precision(w[j], random[j]);
    }
    weight.keep(row, at.col, w), first.keep(row, at.col, m), second.keep(row, at.col, v);
    if constexpr (KEEP_PATCH) patch.rows[i] = Run<kFP32>::of(w);
    if (dense && dense_bf16) Matrix<kBF16>{dense, at.rows, at.cols}.write(row, at.col, w);
    if (dense && !dense_bf16) Matrix<kFP32>{dense, at.rows, at.cols}.write(row, at.col, w);
  }
  weight.finish(at.first()), first.finish(at.first()), second.finish(at.first());

  if constexpr (KEEP_PATCH) {
    Targets{t.targets[0], t.targets[1]}.measure(patch, at);
  } else if constexpr (MEASURE && Targets::present) {
    const TargetArgs& target = t.targets[0].measure ? t.targets[0] : t.targets[1];
    if (target.measure) block_raise_to<0>(target.amax, weight.amax);
  } else if constexpr (Targets::present) {
    // The thread reads back what it has just written, from cache.
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Values w;
      weight.unpack_new(weight.matrix.load(at.row + i, at.col), w);
      patch.rows[i] = Run<kFP32>::of(w);
    }
    const Targets own = {t.targets[0], t.targets[1]};
    own.write(patch, at, step.draw);
  }
}
