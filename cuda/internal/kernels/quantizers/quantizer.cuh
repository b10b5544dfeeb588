// Quantizes a tile, as numeric.Quantize does, for any quant.Spec. The cast and the optimizer both end in this.
//
// Scales of blocks that fit in a tile are found on the spot. The others need measure() to have run, in an earlier
// launch, over every tile.
#pragma once
#include "quantizers/blocks.cuh"
#include "quantizers/fit.cuh"
#include "common/rounding.cuh"
#include "quantizers/scales.cuh"
#include "quantizers/widened.cuh"

enum Clamping { kNoClamp, kClampRows, kClampCols, kClampTensor };
enum Rotation { kNotRotated, kFixedSigns, kRandomSigns };
enum Delay { kCurrent, kDelayed, kDelayedAfterWarmUp };
// A cast may also be the backend.Widen of its codes to BF16.
enum Widening { kNotWidened, kWidened, kWidenedUnscaled };

// What a quant.Spec fixes at compile time. A block side of 0 is the whole axis.
template <int F, int Rows = 0, int Cols = 0, int Rule = 0, int Round = 0, int Hadamard = kNotRotated, int Clamp = 0,
          int Timing = 0, bool Fit = false, int Widen = kNotWidened, bool Codes = true>
struct Spec {
  static constexpr int format = F, rows = Rows, cols = Cols, rule = Rule, rounding = Round, clamp = Clamp;
  static constexpr int delay = Timing, widening = Widen, rotation = Hadamard;
  static constexpr bool present = F != kAbsent, fit = Fit, writes_codes = Codes;
  static constexpr bool per_tensor = Rows == 0 && Cols == 0, fits_tile = Rows != 0 && Cols != 0;
  static constexpr bool plain_blocks = present && fits_tile && Hadamard == kNotRotated && Clamp == kNoClamp && !Fit;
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

  __device__ Quantizer(const TargetArgs& target, const Patch<F>& patch, const At& place, unsigned draw)
      : target(target), at(place), x(Transposed ? patch.transposed() : patch) {
    if constexpr (S::rotation == kFixedSigns) rotate(0b1101011111101000);
    if constexpr (S::rotation == kRandomSigns) rotate(RandomBits(target.seed, ~0u, draw, 0, 0)[0]);
    if constexpr (S::clamp != kNoClamp) clamp();
  }

  // Adds this tile to the amaxes that outgrow it.
  __device__ void measure() const {
    if constexpr (S::per_tensor || S::rule == kTwoLevel) {
      block_raise_to<Transposed>(target.amax, x.amax());
    } else if constexpr (!S::fits_tile) {
      const TileBlocks<S, Transposed> blocks(at);
      blocks.gather(x);
      __syncthreads();
      blocks.each(false, [&](int entry, Index number, bool) { raise_to(target.amax + number, blocks.amax(entry)); });
    }
  }

  // Works out the scales of a tile's blocks, and leaves in their table what values and then codes are multiplied by.
  __device__ static void settle(const TargetArgs& target, const TileBlocks<S, Transposed>& blocks) {
    constexpr int kStored = S::rule <= kPowerOfTwo ? kFP32 : S::rule == kTwoLevel ? kE4M3 : kE8M0;
    const float global = global_scale(target, blocks.at);
    blocks.each(target.scales_by_column, [&](int entry, Index number, bool starts) {
      const float amax = S::fits_tile ? blocks.amax(entry) : target.amax[number];
      unsigned stored;
      blocks.table[0][entry] = block_scale<S::format, S::rule>(amax, global, target.epsilon, stored);
      if (S::widening != kNotWidened) blocks.table[1][entry] = decode<kStored>(stored);
      if (starts) static_cast<typename Unit<Layout<kStored>::bits>::Type*>(target.block_scales)[number] = stored;
    });
  }

  // Writes the codes and the scales, and returns the codes. Settled says that settle() has run, and a barrier since.
  template <bool Settled>
  __device__ Patch<S::format> write(unsigned draw) {
    if constexpr (S::delay != kCurrent) seen = x.amax();
    PerBlock scales, steps = {1.0f};
    float upper;  // the scale of the whole tensor
    if constexpr (S::per_tensor) {
      upper = scales[0] = tensor_scale();
    } else if constexpr (S::fit) {
      upper = global_scale(target, at);
      fit_scales<S::format, S::cols>(x, at, upper, static_cast<unsigned char*>(target.block_scales), scales, steps);
    } else {
      const TileBlocks<S, Transposed> blocks(at);
      if constexpr (!Settled) {
        if constexpr (S::fits_tile) blocks.gather(x), __syncthreads();
        settle(target, blocks), __syncthreads();
      }
      upper = S::widening == kWidened ? global_scale(target, at) : 1.0f;
      blocks.share(0, scales);
      if (S::widening != kNotWidened) blocks.share(1, steps);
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
      if constexpr (S::widening != kNotWidened) {
        const float tensor = S::widening == kWidened ? 1.0f / upper : 1.0f;
        Matrix<kBF16>{target.wide, at.rows, at.cols}.store(at.row + i, at.col,
                                                           widened<kBF16>(codes.rows[i], steps[i % S::down], tensor));
      }
    }
    if constexpr (S::writes_codes) store_patch(target.codes, at, codes);
    return codes;
  }

  // Ends a delayed cast. It waits for the whole block, so it comes after every store.
  __device__ void observe() const {
    if constexpr (S::delay != kCurrent) {
      if (target.observe) block_raise_to<Transposed>(&target.history->pending, seen);
    }
  }

 private:
  // numeric.Hadamard, by the bits of numeric.SignsOf. A run of 16 is this thread's eight and its neighbour's.
  __device__ void rotate(unsigned flips) {
    // Signs are set by bits: given a choice, the compiler would branch, and the two threads would run in turn.
    const auto signed_by = [](unsigned bit, float x) { return __uint_as_float(bit << 31 | __float_as_uint(x)); };
    unsigned start = at.col & kRun;
    asm("" : "+r"(start));
    at.cols = (at.cols + 15) / 16 * 16;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      Values v;
      x.rows[i].unpack(v);
#pragma unroll
      for (int j = 0; j < kRun; ++j) v[j] *= signed_by(flips >> start >> j, 0.0625f);
#pragma unroll
      for (int stride = 1; stride < kRun; stride *= 2) {
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          if (j & stride) continue;
          const float a = v[j], b = v[j + stride];
          v[j] = a + b, v[j + stride] = a - b;
        }
      }
      Run<kBF16> rounded;
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        v[j] = 4.0f * fmaf(v[j], signed_by(start / kRun, 1.0f), __shfl_xor_sync(kAllLanes, v[j], At::kAcrossLane));
        if (j % 2) rounded.words[j / 2] = encode_finite_bf16(v[j - 1], v[j]);
      }
      if constexpr (F == kBF16) {
        x.rows[i] = rounded;
      } else {
        rounded.unpack(v);
        x.rows[i] = Run<F>::of(v);
      }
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
  __device__ static float global_scale(const TargetArgs& target, const At& at) {
    float global = 1.0f;
    if constexpr (S::rule == kTwoLevel) {
      const float amax = *target.amax;
      global = scale_for(amax, Layout<S::format>::max * Layout<kE4M3>::max, 0.0f, false);
      if (at.first()) target.scale[0] = 1.0f / global, target.scale[1] = amax;
    }
    return global;
  }

  __device__ Run<S::format> encode(const Values& y, unsigned draw, Size row) const {
    if constexpr (S::rounding == kNearestEven) {
      return Run<S::format>::of(y);
    } else if constexpr (S::rounding == kStochastic) {
      return {{encode_e2m1_stochastic(y, RandomBits(target.seed, target.stream, draw, row, at.col))}};
    } else {
      Run<S::format> run = {};
#pragma unroll
      for (int j = 0; j < kRun; ++j) run.words[0] |= encode_e2m1_ties_up(y[j]) << 4 * j;
      return run;
    }
  }
};
