// Order statistics, a group to a block.
#include "quantizers/radix.cuh"
#if RUNS > 0
#include "quantizers/select_short.cuh"
#endif

// Finds the values, or with Magnitudes the magnitudes, of Count ranks.
template <int Count, bool Magnitudes>
__device__ inline void select(const Group& group, unsigned (&ranks)[Count], float (&found)[Count]) {
  __shared__ __align__(16) unsigned counts[Count][kBins];
  unsigned prefixes[Count] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    if (pass > 0) __syncthreads();
    count_digits<Count, Magnitudes>(group, {0, group.length}, pass, prefixes, counts);
    settle(counts, pass, ranks, prefixes);
  }
#pragma unroll
  for (int t = 0; t < Count; ++t) found[t] = settled_value(prefixes[t]);
}

// numeric.ColumnQuantile, into a zeroed *largest.
extern "C" __global__ void __launch_bounds__(1024)
    select_quantile(const void* x, Size group_stride, Size length, Size stride, unsigned rank, float* largest) {
  unsigned ranks[1] = {rank};
  float found[1];
  select<1, true>({x, Index(blockIdx.x) * group_stride, length, length, stride, 0}, ranks, found);
  if (threadIdx.x == 0) raise_to(largest, found[0]);
}

// numeric.Clamp's bounds and residual. amax, if given, gets each group's once it is clamped.
extern "C" __global__ void __launch_bounds__(RUNS > 0 ? 32 : 1024, RUNS > 0 ? 20 : 1)
    select_outliers(const void* x, Size group_stride, Size length, Size inner, Size stride, Size outer_stride,
                    unsigned low, unsigned high, float2* bounds, float* amax, Size slots, void* positions,
                    unsigned short* residuals) {
  const Group group = {x, Index(blockIdx.x) * group_stride, length, inner, stride, outer_stride};
  float found[2];
#if RUNS > 0
  const ShortGroup held(group.row());
  found[0] = held.kth<kBottom>(low + 1), found[1] = held.kth<kTop>(length - high);
#else
  unsigned ranks[2] = {low, high};
  select<2, false>(group, ranks, found);
#endif
  if (threadIdx.x == 0) {
    bounds[blockIdx.x] = make_float2(found[0], found[1]);
    if (amax) amax[blockIdx.x] = fmaxf(fabsf(found[0]), fabsf(found[1]));
  }
  if (!residuals) return;
  const Index first = Index(blockIdx.x) * slots;
#if RUNS > 0
  if (__all_sync(kAllLanes, held.numbers == ~0u)) {
    held.list(group.row(), found[0], found[1], slots, static_cast<unsigned short*>(positions) + first,
              residuals + first);
    return;
  }
#endif
  if (length <= kNarrowGroup) {
    fill_slots(group, found[0], found[1], slots, static_cast<unsigned short*>(positions) + first, residuals + first);
  } else {
    fill_slots(group, found[0], found[1], slots, static_cast<unsigned*>(positions) + first, residuals + first);
  }
}
