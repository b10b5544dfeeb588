// Order statistics by radix selection, a group to a block: each pass counts one byte of the keys that still match, and
// so settles one byte of the answer. BF16 takes two passes, and nothing is sorted or moved.
#include "outliers.cuh"
#if RUNS > 0
#include "select_short.cuh"
#endif

constexpr int kBins = 256, kPasses = Layout<FORMAT>::bits / 8;

// Element i of a group lies at i % inner * stride + i / inner * outer_stride. ALIGNED groups are contiguous.
struct Group {
  const void* x;
  Index start;
  Size length, inner, stride, outer_stride;

  __device__ Matrix<FORMAT> row() const {
    return {static_cast<const char*>(x) + start * (Layout<FORMAT>::bits / 8), 1, length};
  }

  __device__ void read(Size first, Values& values) const {
    if constexpr (ALIGNED) {
      row().read(0, first, values);
    } else {
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const Size i = first + j;
        const Index at = inner == length ? Index(i) * stride : Index(i % inner) * stride + i / inner * outer_stride;
        values[j] = i < length ? element<FORMAT>(x, start + at) : 0.0f;
      }
    }
  }
};

// Keys order as their values do. NaN and -0 rank as +0.
__device__ inline unsigned key_of(float x) {
  const unsigned bits = __float_as_uint(fabsf(x) > 0.0f ? x : 0.0f);
  return bits ^ (unsigned(int(bits) >> 31) | 0x80000000u);
}

__device__ inline float value_of(unsigned key) {
  return __uint_as_float((key >> 31 ? key ^ 0x80000000u : ~key) & ~0u << (32 - 8 * kPasses));
}

// Returns the bin that holds a rank, and makes the rank one within that bin. Every warp finds it for itself.
__device__ inline unsigned find_bin(const unsigned* counts, unsigned& rank) {
  const uint4* mine = reinterpret_cast<const uint4*>(counts) + threadIdx.x % 32 * 2;
  const uint4 low = mine[0], high = mine[1];
  const unsigned own[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  unsigned total = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) total += own[i];
  unsigned reached = warp_prefix_sum(total) - total, bins = 0, passed = 0;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    reached += own[i];
    if (reached <= rank) ++bins, passed += own[i];
  }
  rank -= __reduce_add_sync(kAllLanes, passed);
  return __reduce_add_sync(kAllLanes, bins);
}

// Finds the values, or with Magnitudes the magnitudes, of Count ranks.
template <int Count, bool Magnitudes>
__device__ inline void select(const Group& group, unsigned (&ranks)[Count], float (&found)[Count]) {
  __shared__ __align__(16) unsigned counts[Count][kBins];
  unsigned prefixes[Count] = {};
#pragma unroll
  for (int pass = 0; pass < kPasses; ++pass) {
    const int shift = 24 - 8 * pass, tables = pass == 0 ? 1 : Count;
    if (pass > 0) __syncthreads();
    for (int i = threadIdx.x; i < tables * kBins; i += blockDim.x) counts[i / kBins][i % kBins] = 0;
    __syncthreads();
#pragma unroll 2
    for (Size first = threadIdx.x * kRun; first < group.length; first += blockDim.x * kRun) {
      Values values;
      group.read(first, values);
#pragma unroll
      for (int j = 0; j < kRun; ++j) {
        const unsigned digits = key_of(Magnitudes ? fabsf(values[j]) : values[j]) >> shift;
#pragma unroll
        for (int t = 0; t < tables; ++t) {
          if (within(first, j, group.length) && digits >> 8 == prefixes[t]) atomicAdd(&counts[t][digits & 0xFF], 1);
        }
      }
    }
    __syncthreads();
#pragma unroll
    for (int t = 0; t < Count; ++t) prefixes[t] = prefixes[t] << 8 | find_bin(counts[t % tables], ranks[t]);
  }
#pragma unroll
  for (int t = 0; t < Count; ++t) found[t] = value_of(prefixes[t] << (32 - 8 * kPasses));
}

// numeric.ColumnQuantile, into a zeroed *largest.
extern "C" __global__ void __launch_bounds__(1024)
    select_quantile(const void* x, Size group_stride, Size length, Size stride, unsigned rank, float* largest) {
  unsigned ranks[1] = {rank};
  float found[1];
  select<1, true>({x, Index(blockIdx.x) * group_stride, length, length, stride, 0}, ranks, found);
  if (threadIdx.x == 0) raise_to(largest, found[0]);
}

// Lists, in order, what clamping removes from a group, and clears the slots that are left.
template <typename Position>
__device__ inline void list_outliers(const Group& group, float low, float high, Size slots, Position* positions,
                                     unsigned short* residuals) {
  __shared__ unsigned warps[2][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  unsigned listed = 0, parity = 0;
  for (Size base = 0; base < group.length; base += blockDim.x * kRun, parity ^= 1) {
    const Size first = base + threadIdx.x * kRun;
    Values values;
    group.read(first, values);
    unsigned outside = 0;
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      outside |= unsigned(within(first, j, group.length) && (values[j] < low || values[j] > high)) << j;
    }
    const unsigned through = warp_prefix_sum(__popc(outside));
    if (lane == 31) warps[parity][warp] = through;
    __syncthreads();
    const unsigned of_warp = lane < blockDim.x / 32 ? warps[parity][lane] : 0;
    unsigned slot = listed + __reduce_add_sync(kAllLanes, lane < warp ? of_warp : 0) + through - __popc(outside);
    listed += __reduce_add_sync(kAllLanes, of_warp);
    for (; outside; outside &= outside - 1, ++slot) {
      const int j = __ffs(outside) - 1;
      float value = values[0];
#pragma unroll
      for (int k = 1; k < kRun; ++k) value = k == j ? values[k] : value;
      positions[slot] = first + j;
      residuals[slot] = residual_of(value, low, high);
    }
  }
  for (Size slot = listed + threadIdx.x; slot < slots; slot += blockDim.x) positions[slot] = 0, residuals[slot] = 0;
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
  if (length <= 65536) {
    list_outliers(group, found[0], found[1], slots, static_cast<unsigned short*>(positions) + first, residuals + first);
  } else {
    list_outliers(group, found[0], found[1], slots, static_cast<unsigned*>(positions) + first, residuals + first);
  }
}
