// backend.AdamW for many tensors of one kind, a tile to a block: the state is in WEIGHT, GRAD, FIRST and SECOND, and
// the copies follow targets.cuh.
//
// A scale depends on the amax of values that are not known until they are updated. So where there is one, a MEASURE
// launch first computes the update and keeps nothing but amaxes; the second computes it again, and writes everything.
#include "targets.cuh"

// A backend.Packed that is FP32, or has one scale.
struct Stored {
  void* codes;
  float* scale;
};

// What the measuring launch leaves for a scaled tensor. The other overwrites the old scale while it still needs it.
struct Measured {
  float amax, old_scale;
};

// See adamArgs.
struct Tensor {
  Stored weight, grad, first, second;
  Measured* measured;  // the weight's, then the two moments'
  void* dense;
  Size rows, cols;
  float rate_scale, decay;
  unsigned stream;
  int dense_format;
  Targets targets;
};

struct Tile {
  unsigned tensor, number;
};

// One tensor of the state, as a thread reads it and writes it back.
template <int F, int Slot>
struct State {
  static constexpr bool kScaled = F != kFP32;
  const Matrix<F> matrix;
  float* const scale;
  Measured* const measured;
  float old_scale = 1.0f, factor = 1.0f, inverse = 1.0f, amax = 0.0f;

  __device__ State(const Stored& stored, const Tensor& t)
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
      run.unpack(v);
      if constexpr (kScaled) scale_run(v, inverse);
    }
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

extern "C" __global__ void __launch_bounds__(kTileThreads, 2)
    adamw(const Tensor* __restrict__ tensors, const Tile* __restrict__ tiles, float beta1, float beta2, float epsilon,
          Seed seed, const Control* control) {
  // Narrow state needs more rows in flight to fill the memory system.
  constexpr int kBatch = FIRST == kFP32 ? 1 : 2;
  const Control step = *control;
  if (step.non_finite) return;
  const Tile tile = tiles[MEASURE ? gridDim.x - 1 - blockIdx.x : blockIdx.x];
  const Tensor& t = tensors[tile.tensor];
  const Place<false> at = place_in(tile.number, t.rows, t.cols);
  State<WEIGHT, 0> weight(t.weight, t);
  State<FIRST, 1> first(t.first, t);
  State<SECOND, 2> second(t.second, t);
  const Matrix<GRAD> grad{t.grad.codes, t.rows, t.cols};
  const float grad_scale = GRAD == kFP32 ? 1.0f : *t.grad.scale;
  const float rate = step.rate * t.rate_scale, shrink = 1.0f - rate * t.decay, stride = rate * step.correct1;

  Patch patch;
#pragma unroll
  for (int top = 0; top < kRun; top += kBatch) {
    Run<WEIGHT> ws[kBatch];
    Run<GRAD> gs[kBatch];
    Run<FIRST> ms[kBatch];
    Run<SECOND> vs[kBatch];
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const Size row = at.row + top + b;
      ws[b] = weight.matrix.load(row, at.col), gs[b] = grad.load(row, at.col);
      ms[b] = first.matrix.load(row, at.col), vs[b] = second.matrix.load(row, at.col);
    }
#pragma unroll
    for (int b = 0; b < kBatch; ++b) {
      const Size row = at.row + top + b;
      Values& w = patch[top + b];
      Values g, m, v;
      weight.unpack(ws[b], w), first.unpack(ms[b], m), second.unpack(vs[b], v);
      gs[b].unpack(g);
      if constexpr (GRAD != kFP32) scale_run(g, grad_scale);
      scale_run(g, step.grad_factor);
      const RandomBits random(seed, t.stream, step.draw, row, at.col);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        m[j] = beta1 * m[j] + (1.0f - beta1) * g[j];
        v[j] = beta2 * v[j] + (1.0f - beta2) * (g[j] * g[j]);
        w[j] = w[j] * shrink - stride * (m[j] / (sqrtf(v[j]) * step.correct2 + epsilon));
        if constexpr (WEIGHT == kFP16) w[j] = round_to_fp16_precision(w[j], random[j]);
      }
      weight.keep(row, at.col, w), first.keep(row, at.col, m), second.keep(row, at.col, v);
      if (MEASURE || !t.dense) continue;
      if (t.dense_format == kBF16) {
        Matrix<kBF16>{t.dense, t.rows, t.cols}.write(row, at.col, w);
      } else {
        Matrix<kFP32>{t.dense, t.rows, t.cols}.write(row, at.col, w);
      }
    }
  }
  weight.finish(at.first()), first.finish(at.first()), second.finish(at.first());
  if constexpr (MEASURE) {
    t.targets.measure(patch, at);
  } else {
    t.targets.write(patch, at, step.draw);
  }
}
