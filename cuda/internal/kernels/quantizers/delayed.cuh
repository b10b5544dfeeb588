// Quantizes runs to FP8 under a delayed scale, for a kernel that is no cast but writes a product's operand on its way.
// The codes are Quantizer's. A thread keeps one amax for all its runs, so nothing waits for the rest of a block.
//
// CODES is their format, or kAbsent. STRAIGHT and TRANSPOSED say which of the two targets are present.
#pragma once
#include "common/tile.cuh"
#include "quantizers/scales.cuh"

// The codes' addresses are parameters, which take no registers.
#define DELAYED_PARAMETERS void *codes, void *transposed_codes, const TargetArgs *__restrict__ targets
#define DELAYED_ARGUMENTS codes, transposed_codes, targets

// F is the format of the values before the cast.
template <int F, int Codes = CODES, bool Straight = STRAIGHT, bool Transposed = TRANSPOSED>
struct DelayedQuantizer {
  static constexpr bool kPresent = Codes != kAbsent;
  static constexpr int kFormat = kPresent ? Codes : kE4M3;

  void *codes, *transposed_codes;
  const TargetArgs* targets;
  float scale;
  unsigned largest = 0, probed = 0;

  __device__ DelayedQuantizer(DELAYED_PARAMETERS)
      : codes(codes),
        transposed_codes(transposed_codes),
        targets(targets + !Straight),
        scale(kPresent ? this->targets->history->scale : 1.0f) {}

  // Writes the run that starts at a place, and returns its codes for write_transposed.
  __device__ Run<kFormat> write(const Run<F>& run, const Place<false>& at) {
    if (!kPresent) return {};
    largest = Patch<F>::raise_by_run(largest, run);
    probed = Patch<F>::probe_run(probed, run);
    Values v;
    run.unpack(v);
    scale_run(v, scale);
    const Run<kFormat> encoded = Run<kFormat>::of(v);
    if (Straight) Matrix<kFormat>{codes, at.rows, at.cols}.store(at.row, at.col, encoded);
    return encoded;
  }

  __device__ void write_transposed(const Patch<kFormat>& kept, const Place<false>& at) const {
    if constexpr (Transposed) store_patch(transposed_codes, at.transposed(), kept.transposed());
  }

  // Whole warps call this once, at their end.
  __device__ void finish(Control* control) const {
    if constexpr (kPresent) {
      report(Patch<F>::fold_probe(probed), control);
      float* pending = &targets->history->pending;
      if (targets->observe) warp_raise_to(pending, Patch<F>::fold(largest), __ldcg(pending));
      if (blockIdx.x == 0 && threadIdx.x < Straight + Transposed) {
        targets[threadIdx.x].scale[0] = 1.0f / scale, targets[threadIdx.x].scale[1] = 0.0f;
      }
    }
  }
};
