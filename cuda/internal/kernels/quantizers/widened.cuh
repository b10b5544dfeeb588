// A run of codes, times its block's scale and then its tensor's, in FP32 or BF16. It saturates.
#pragma once
#include "common/matrix.cuh"

template <int Out, int F>
__device__ inline Run<Out> widened(const Run<F>& codes, float block, float tensor) {
  constexpr bool kLookUp = Out == kBF16 && Layout<F>::bits == 4;  // widening each magnitude once is less work
  Values v;
  (kLookUp ? Run<F>{{0x76543210u}} : codes).unpack(v);
  scale_run(v, block), scale_run(v, tensor);
  Run<Out> run;
#pragma unroll
  for (int w = 0; w < run.kWords; ++w) {
    run.words[w] = Out == kBF16 ? encode_finite_bf16(v[2 * w % kRun], v[(2 * w + 1) % kRun])
                                : __float_as_uint(saturate(v[w], kFloatMax));
  }
  if constexpr (kLookUp) {
    const uint4 found = look_up_fp4(codes.words[0], run.words);
    return {{found.x, found.y, found.z, found.w}};
  }
  return run;
}
