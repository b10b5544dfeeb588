// backend.Source: the function OP of X (in X_FORMAT, times a scale if SCALED) and Y (in Y_FORMAT), rounded to ROUND.
#pragma once
#include "layers/norm.cuh"
#include "common/tile.cuh"

enum SourceOp { kIdentity, kAdd, kGELU, kGELUGrad, kNormalize };

// The tanh form of GELU. The hardware's tanh is good to 2^-11, which only BF16 can afford.
struct GELU {
  static constexpr float kLinear = 0.7978845608f, kCubic = 0.044715f * kLinear;
  float x, square, t;

  // Beyond |x| = 10 tanh is ±1, and capping x² there keeps the slope from 0 * Inf.
  __device__ explicit GELU(float x) : x(x), square(fminf(x * x, 100.0f)) {
    t = x * fmaf(kCubic, square, kLinear);
    if constexpr (ROUND == kBF16) {
      asm("tanh.approx.f32 %0, %0;" : "+f"(t));
    } else {
      t = tanhf(t);
    }
  }

  __device__ float gate() const { return fmaf(0.5f, t, 0.5f); }
  __device__ float value() const { return x * gate(); }
  __device__ float slope() const {
    return fmaf(x * fmaf(-t, t, 1.0f), fmaf(1.5f * kCubic, square, 0.5f * kLinear), gate());
  }
};

struct Source {
  const void *x, *y;
  const float *scale, *gamma, *beta;
  const float2* stats;
  bool zero_centered;

  // Gives zeros outside the matrix.
  __device__ Patch<ROUND> read(const Place<false>& at) const {
    constexpr bool kBinary = OP == kAdd || OP == kGELUGrad;
    Run<X_FORMAT> xs[kRun];
    Run<Y_FORMAT> ys[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      xs[i] = Matrix<X_FORMAT>{x, at.rows, at.cols}.load(at.row + i, at.col);
      if constexpr (kBinary) ys[i] = Matrix<Y_FORMAT>{y, at.rows, at.cols}.load(at.row + i, at.col);
    }
    Patch<ROUND> patch;
    const Affine affine(gamma, beta, zero_centered, at.col, OP == kNormalize ? at.cols : 0);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Values v, other;
      xs[i].unpack(v);
      if constexpr (kBinary) ys[i].unpack(other);
      if constexpr (SCALED) scale_run(v, *scale);
      if constexpr (OP == kNormalize) affine.apply(v, stats[min(at.row + i, at.rows - 1)]);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        if constexpr (OP == kAdd) v[j] += other[j];
        if constexpr (OP == kGELU) v[j] = GELU(v[j]).value();
        if constexpr (OP == kGELUGrad) v[j] = GELU(v[j]).slope() * other[j];
      }
      patch.rows[i] = Run<ROUND>::of(v);
      if constexpr (OP == kIdentity && !SCALED && X_FORMAT == ROUND) memcpy(&patch.rows[i], &xs[i], sizeof(xs[i]));
      if ((OP == kNormalize || SCALED) && !at.holds(i, kRun - 1)) {
        trim(v, i, at);
        patch.rows[i] = Run<ROUND>::of(v);
      }
    }
    return patch;
  }
};
