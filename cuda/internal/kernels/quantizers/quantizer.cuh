// Quantizes a tile, as numeric.Quantize does, for any quant.Spec. The cast and the optimizer both end in this.
//
// Scales of blocks that fit in a tile are found on the spot. The others need measure() to have run, in an earlier
// launch, over every tile.
#pragma once
#include "quantizers/blocks.cuh"
#include "quantizers/fit.cuh"
#include "common/rounding.cuh"
#include "quantizers/scales.cuh"

enum Clamping { kNoClamp, kClampRows, kClampCols, kClampTensor };
enum Delay { kCurrent, kDelayed, kDelayedAfterWarmUp };

// What a quant.Spec fixes at compile time. A block side of 0 is the whole axis.
template <int F, int Rows = 0, int Cols = 0, int Rule = 0, int Round = 0, bool Hadamard = false, int Clamp = 0,
          int Timing = 0, bool Fit = false>
struct Spec {
  static constexpr int format = F, rows = Rows, cols = Cols, rule = Rule, rounding = Round, clamp = Clamp;
  static constexpr int delay = Timing;
  static constexpr bool present = F != kAbsent, hadamard = Hadamard, fit = Fit;
  static constexpr bool per_tensor = Rows == 0 && Cols == 0, fits_tile = Rows != 0 && Cols != 0;
  // The blocks that cross a patch.
  static constexpr int down = Rows == 1 ? kRun : 1, across = Cols == 1 ? kRun : 1;
};

// F is the format of the values before the cast.
template <typename S, bool Transposed, int F>
struct Quantizer {
  typedef Place<Transposed> At;
  typedef float PerBlock[S::down * S::across];

  const TargetArgs& target;
  At at;
  Patch<F> x;
  float seen = 0.0f;

  __device__ Quantizer(const TargetArgs& target, const Patch<F>& patch, const At& place)
      : target(target), at(place), x(Transposed ? patch.transposed() : patch) {
    if constexpr (S::hadamard) rotate();
    if constexpr (S::clamp != kNoClamp) clamp();
  }

  // Adds this tile to the amaxes that outgrow it.
  __device__ void measure() const {
    if constexpr (S::per_tensor || S::rule == kTwoLevel) {
      block_raise_to<Transposed>(target.amax, x.amax());
    } else if constexpr (!S::fits_tile) {
      const TileBlocks<S, Transposed> blocks(at);
      blocks.gather(x);
      blocks.each([&](int entry, Index number, bool) { raise_to(target.amax + number, blocks.amax(entry)); });
    }
  }

  // Writes the codes and the scales, and returns the codes.
  __device__ Patch<S::format> write(unsigned draw) {
    if constexpr (S::delay != kCurrent) seen = x.amax();
    PerBlock scales;
    if constexpr (S::per_tensor) {
      scales[0] = tensor_scale();
    } else if constexpr (S::fit) {
      fit_scales<S::format, S::cols>(x, at, global_scale(), static_cast<unsigned char*>(target.block_scales), scales);
    } else {
      block_scales(scales);
    }
    Patch<S::format> codes;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Values y;
      x.rows[i].unpack(y);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        y[j] = S::rule == kQuantile ? y[j] / scales[0] : y[j] * scales[i % S::down + j % S::across];
      }
      codes.rows[i] = encode(y, draw, at.row + i);
    }
    store_patch(target.codes, at, codes);
    return codes;
  }

  // Ends a delayed cast. It waits for the whole block, so it comes after every store.
  __device__ void observe() const {
    if constexpr (S::delay != kCurrent) {
      if (target.observe) block_raise_to<Transposed>(&target.history->pending, seen);
    }
  }

 private:
  // numeric.Hadamard. A run of 16 is this thread's eight and its neighbour's.
  __device__ void rotate() {
    constexpr unsigned kFlips = 0b1101011111101000;
    const bool second = at.col & kRun;
    at.cols = (at.cols + 15) / 16 * 16;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Values v;
      x.rows[i].unpack(v);
#pragma unroll
      for (int j = 0; j < kRun; ++j) v[j] *= kFlips >> (second ? j + kRun : j) & 1 ? -0.0625f : 0.0625f;
#pragma unroll
      for (int stride = 1; stride < kRun; stride *= 2) {
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          if (j & stride) continue;
          const float a = v[j], b = v[j + stride];
          v[j] = a + b, v[j + stride] = a - b;
        }
      }
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const float other = __shfl_xor_sync(kAllLanes, v[j], At::kAcrossLane);
        v[j] = saturate(4.0f * (second ? other - v[j] : v[j] + other), Layout<kBF16>::max);
      }
      if constexpr (F != kBF16) round_run<kBF16>(v);
      x.rows[i] = Run<F>::of(v);
    }
  }

  // The bounds are elements of the matrix, so F holds the result exactly.
  __device__ void clamp() {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Values v;
      x.rows[i].unpack(v);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const float2 bounds = target.bounds[S::clamp == kClampRows   ? min(at.row + i, at.rows - 1)
                                            : S::clamp == kClampCols ? min(at.col + j, at.cols - 1)
                                                                     : 0];
        v[j] = v[j] < bounds.x ? bounds.x : v[j] > bounds.y ? bounds.y : v[j];
      }
      if (!at.holds(i, kRun - 1)) trim(v, i, at);
      x.rows[i] = Run<F>::of(v);
    }
  }

  // Under quantile scaling it is a divisor.
  __device__ float tensor_scale() const {
    constexpr float kLimit = Layout<S::format>::max;
    const float amax = S::delay == kDelayed ? 0.0f : *target.amax;
    if constexpr (S::rule == kQuantile) {
      const float step = amax / kLimit > 0.0f && finite(amax) ? amax / kLimit : 1.0f;
      if (at.first()) target.scale[0] = step, target.scale[1] = amax;
      return step;
    }
    float scale = scale_for(amax, kLimit, target.epsilon, S::rule == kPowerOfTwo);
    if constexpr (S::delay != kCurrent) {
      if (S::delay == kDelayed || target.history->updates >= target.history_length) scale = target.history->scale;
    }
    if (at.first()) target.scale[0] = 1.0f / scale, target.scale[1] = S::delay == kCurrent ? amax : 0.0f;
    return scale;
  }

  // The upper of two levels, or 1.
  __device__ float global_scale() const {
    float global = 1.0f;
    if constexpr (S::rule == kTwoLevel) {
      const float amax = *target.amax;
      global = scale_for(amax, Layout<S::format>::max * Layout<kE4M3>::max, 0.0f, false);
      if (at.first()) target.scale[0] = 1.0f / global, target.scale[1] = amax;
    }
    return global;
  }

  __device__ void block_scales(PerBlock& scales) const {
    typedef typename Unit<S::rule <= kPowerOfTwo ? 32 : 8>::Type Stored;
    const TileBlocks<S, Transposed> blocks(at);
    if constexpr (S::fits_tile) blocks.gather(x);
    const float global = global_scale();
    blocks.each([&](int entry, Index number, bool starts) {
      const float amax = S::fits_tile ? blocks.amax(entry) : target.amax[number];
      unsigned stored;
      blocks.table[0][entry] = block_scale<S::format, S::rule>(amax, global, target.epsilon, stored);
      if (starts) static_cast<Stored*>(target.block_scales)[number] = stored;
    });
    blocks.share(scales);
  }

  __device__ Run<S::format> encode(const Values& y, unsigned draw, Size row) const {
    if constexpr (S::rounding == kNearestEven) {
      return Run<S::format>::of(y);
    } else {
      const RandomBits random(target.seed, target.stream, draw, row, at.col);
      Run<S::format> run = {};
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const unsigned code =
            S::rounding == kStochastic ? encode_e2m1_stochastic(y[j], random[j]) : encode_e2m1_ties_up(y[j]);
        run.words[0] |= code << 4 * j;
      }
      return run;
    }
  }
};
