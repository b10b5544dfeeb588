// How an epilogue reads what tensor cores have left in shared memory.
#pragma once
#include "common/matrix.cuh"
#include "ptx/mma.cuh"

__device__ inline Run<kBF16> load_staged(unsigned address) {
  const float4 v = ptx::load_shared(address);
  return {{__float_as_uint(v.x), __float_as_uint(v.y), __float_as_uint(v.z), __float_as_uint(v.w)}};
}
