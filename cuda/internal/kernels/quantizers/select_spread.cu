// numeric.Clamp's bounds and residual for one long group, such as a whole tensor, of which each block takes PART
// elements. The blocks meet between launches, through integer sums, so their order changes nothing.
#include "quantizers/radix.cuh"

// A pass's counts over the whole group, for the low rank and the high one.
typedef unsigned Counts[2][kBins];

__device__ inline Part own_part(Size length) { return {blockIdx.x * PART, min(blockIdx.x * PART + PART, length)}; }

// Every block works out for itself what the passes so far have settled.
__device__ inline void replay(const Counts* totals, int passes, unsigned low, unsigned high, unsigned (&prefixes)[2]) {
  unsigned ranks[2] = {low, high};
  for (int pass = 0; pass < passes; ++pass) settle(totals[pass], pass, ranks, prefixes);
}

// Adds a pass's counts to totals, which start zeroed.
extern "C" __global__ void __launch_bounds__(1024)
    spread_count(const void* x, Size length, Size inner, Size stride, Size outer_stride, unsigned low, unsigned high,
                 int pass, Counts* totals) {
  __shared__ __align__(16) Counts counts;
  const Group group = {x, 0, length, inner, stride, outer_stride};
  unsigned prefixes[2] = {};
  replay(totals, pass, low, high, prefixes);
  count_digits<2, false>(group, own_part(length), pass, prefixes, counts);
  for (int i = threadIdx.x; i < (pass == 0 ? 1 : 2) * kBins; i += blockDim.x) {
    if (const unsigned count = counts[i / kBins][i % kBins]) atomicAdd(&totals[pass][i / kBins][i % kBins], count);
  }
}

// Writes the bounds, the clamped group's amax if asked, and each part's number of outliers if asked.
extern "C" __global__ void __launch_bounds__(1024)
    spread_bounds(const void* x, Size length, Size inner, Size stride, Size outer_stride, unsigned low, unsigned high,
                  const Counts* totals, float2* bounds, float* amax, unsigned* tallies) {
  unsigned prefixes[2] = {};
  replay(totals, kPasses, low, high, prefixes);
  const float2 found = make_float2(settled_value(prefixes[0]), settled_value(prefixes[1]));
  if (blockIdx.x == 0 && threadIdx.x == 0) {
    *bounds = found;
    if (amax) *amax = fmaxf(fabsf(found.x), fabsf(found.y));
  }
  if (!tallies) return;
  const Group group = {x, 0, length, inner, stride, outer_stride};
  const Part part = own_part(length);
  unsigned tally = 0;
  for (Size first = part.begin + threadIdx.x * kRun; first < part.end; first += blockDim.x * kRun) {
    Values values;
    group.read(first, values);
    tally += __popc(outside_of(values, first, part.end, found.x, found.y));
  }
  tally = block_reduce<0>(tally, 0u, Sum());
  if (threadIdx.x == 0) tallies[blockIdx.x] = tally;
}

template <typename Position>
__device__ inline void fill_own_slots(const Group& group, float2 bounds, const unsigned* tallies, Size slots,
                                      Position* positions, unsigned short* residuals) {
  unsigned before = 0, all = 0;
  for (unsigned i = threadIdx.x; i < gridDim.x; i += blockDim.x) {
    all += tallies[i];
    if (i < blockIdx.x) before += tallies[i];
  }
  before = block_reduce<0>(before, 0u, Sum()), all = block_reduce<1>(all, 0u, Sum());
  list_outliers(group, own_part(group.length), bounds.x, bounds.y, before, positions, residuals);
  for (Size slot = all + blockIdx.x * blockDim.x + threadIdx.x; slot < slots; slot += gridDim.x * blockDim.x) {
    positions[slot] = 0, residuals[slot] = 0;
  }
}

// Lists each part's outliers after those of the parts before it, and clears the slots that are left.
extern "C" __global__ void __launch_bounds__(1024)
    spread_list(const void* x, Size length, Size inner, Size stride, Size outer_stride, const float2* bounds,
                const unsigned* tallies, Size slots, void* positions, unsigned short* residuals) {
  const Group group = {x, 0, length, inner, stride, outer_stride};
  if (length <= kNarrowGroup) {
    fill_own_slots(group, *bounds, tallies, slots, static_cast<unsigned short*>(positions), residuals);
  } else {
    fill_own_slots(group, *bounds, tallies, slots, static_cast<unsigned*>(positions), residuals);
  }
}
