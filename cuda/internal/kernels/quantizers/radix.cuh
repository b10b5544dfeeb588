// Radix selection's parts: each pass counts one byte of the keys that still match, and so settles one byte of the
// answer. BF16 takes two passes, and nothing is sorted or moved.
#pragma once
#include "quantizers/outliers.cuh"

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

// The elements of a group that one block takes. begin is a multiple of kRun.
struct Part {
  Size begin, end;
};

// Counts a pass's byte of the keys that start with each prefix. In pass 0 all match, so the first table serves all.
template <int Count, bool Magnitudes>
__device__ inline void count_digits(const Group& group, Part part, int pass, const unsigned (&prefixes)[Count],
                                    unsigned (&counts)[Count][kBins]) {
  const int shift = 24 - 8 * pass, tables = pass == 0 ? 1 : Count;
  for (int i = threadIdx.x; i < tables * kBins; i += blockDim.x) counts[i / kBins][i % kBins] = 0;
  __syncthreads();
#pragma unroll 2
  for (Size first = part.begin + threadIdx.x * kRun; first < part.end; first += blockDim.x * kRun) {
    Values values;
    group.read(first, values);
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      const unsigned digits = key_of(Magnitudes ? fabsf(values[j]) : values[j]) >> shift;
#pragma unroll
      for (int t = 0; t < Count; ++t) {
        const bool matches = t < tables && within(first, j, part.end) && digits >> 8 == prefixes[t];
        if (matches) atomicAdd(&counts[t][digits & 0xFF], 1);
      }
    }
  }
  __syncthreads();
}

// Adds to each prefix the byte that a pass's counts settle.
template <int Count>
__device__ inline void settle(const unsigned (&counts)[Count][kBins], int pass, unsigned (&ranks)[Count],
                              unsigned (&prefixes)[Count]) {
#pragma unroll
  for (int t = 0; t < Count; ++t) prefixes[t] = prefixes[t] << 8 | find_bin(counts[pass == 0 ? 0 : t], ranks[t]);
}

__device__ inline float settled_value(unsigned prefix) { return value_of(prefix << (32 - 8 * kPasses)); }

// A bit for each value of the run at first that clamping changes.
__device__ inline unsigned outside_of(const Values& values, Size first, Size end, float low, float high) {
  unsigned outside = 0;
#pragma unroll
  for (int j = 0; j < kRun; ++j)
    outside |= unsigned(within(first, j, end) && (values[j] < low || values[j] > high)) << j;
  return outside;
}

// Lists, in order and from slot listed on, what clamping removes from a part. Returns the next slot.
template <typename Position>
__device__ inline Size list_outliers(const Group& group, Part part, float low, float high, Size listed,
                                     Position* positions, unsigned short* residuals) {
  __shared__ unsigned warps[2][32];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  unsigned parity = 0;
  for (Size base = part.begin; base < part.end; base += blockDim.x * kRun, parity ^= 1) {
    const Size first = base + threadIdx.x * kRun;
    Values values;
    group.read(first, values);
    unsigned outside = outside_of(values, first, part.end, low, high);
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
  return listed;
}

// The longest group whose positions take 16 bits.
constexpr Size kNarrowGroup = 65536;

// Lists a group's outliers, and clears the slots that are left.
template <typename Position>
__device__ inline void fill_slots(const Group& group, float low, float high, Size slots, Position* positions,
                                  unsigned short* residuals) {
  const Size listed = list_outliers(group, {0, group.length}, low, high, 0, positions, residuals);
  for (Size slot = listed + threadIdx.x; slot < slots; slot += blockDim.x) positions[slot] = 0, residuals[slot] = 0;
}
