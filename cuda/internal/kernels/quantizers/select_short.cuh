// Selection near the ends of a short BF16 group, which one warp holds in RUNS runs a lane. It needs sm_90's paired
// comparisons, and no shared memory: the k-th largest of 256 partial maxima is almost the k-th largest of all, and a
// few steps upward reach it.
#pragma once
#include "quantizers/outliers.cuh"

__device__ inline unsigned pair_of(float x) { return __byte_perm(__float_as_uint(x), 0, 0x3232); }

enum End { kBottom = -1, kTop = 1 };

// 0xFFFF for each half of values that is no nearer to that end than bound's, or is NaN.
template <End E>
__device__ inline unsigned not_beyond(unsigned values, unsigned bound) {
  unsigned mask;
  asm("set.leu.u32.bf16x2 %0, %1, %2;" : "=r"(mask) : "r"(E == kTop ? values : bound), "r"(E == kTop ? bound : values));
  return mask;
}

// Each half of values, or of bound where it lies beyond that. NaN and the sign of zero stay.
template <End E>
__device__ inline unsigned clamped(unsigned values, unsigned bound) {
  const unsigned kept = not_beyond<E>(values, bound);
  return values & kept | bound & ~kept;
}

// The maximum or the minimum of each half, skipping NaN.
template <End E>
__device__ inline unsigned outermost(unsigned a, unsigned b) {
  if constexpr (E == kTop) {
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("min.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  }
  return a;
}

// Adds the number of halves that are set.
__device__ inline int count_halves(unsigned mask, int count) { return __dp2a_lo(int(mask), 0xFFFF, count); }

struct ShortGroup {
  static constexpr int kWords = 4 * RUNS;
  unsigned words[kWords];  // NaN beyond the group; within it, NaN has become 0
  unsigned numbers = ~0u;  // all ones unless that happened

  __device__ explicit ShortGroup(const Matrix<kBF16>& row) {
#pragma unroll
    for (int r = 0; r < RUNS; ++r) {
      const Size first = (r * 32 + threadIdx.x) * kRun;
      const Run<kBF16> run = row.load(0, first);
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        unsigned number;
        asm("set.num.u32.bf16x2 %0, %1, %1;" : "=r"(number) : "r"(run.words[j]));
        numbers &= number;
        words[4 * r + j] = r < RUNS - 1 || first < row.cols ? run.words[j] & number : ~0u;
      }
    }
  }

  // The k-th value from the top or the bottom.
  template <End E>
  __device__ float kth(int k) const {
    float found = inner_bound<E>(k);
    while (true) {
      unsigned next = ~0u;
      int inside = 0;
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const unsigned mask = not_beyond<E>(words[i], pair_of(found));
        inside = count_halves(mask, inside);
        next = outermost<End(-E)>(next, words[i] | mask);
      }
      if (__reduce_add_sync(kAllLanes, 2 * kWords - inside) < k) return found + 0.0f;  // -0 ranks as +0
      found = -E * warp_reduce(fmaxf(-E * decode<kBF16>(next), -E * decode<kBF16>(next >> 16)), Max());
    }
  }

  // list_outliers, for a group with no NaN. The few outliers are gathered in any order, and each then finds its slot.
  __device__ void list(const Matrix<kBF16>& row, float low, float high, Size slots, unsigned short* positions,
                       unsigned short* residuals) const {
    constexpr int kMasks = (RUNS + 3) / 4, kMost = 128;
    __shared__ __align__(16) unsigned found[kMost];
    unsigned masks[kMasks] = {}, count = 0;  // bit i is the low half of word i, and bit 16 + i the high
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      masks[i / 16] |= ~(not_beyond<kTop>(words[i], pair_of(high)) & not_beyond<kBottom>(words[i], pair_of(low))) &
                       0x10001u << i % 16;
    }
#pragma unroll
    for (int m = 0; m < kMasks; ++m) count += __popc(masks[m]);
    unsigned next = warp_prefix_sum(count) - count;
    const unsigned total = __reduce_add_sync(kAllLanes, count);
#pragma unroll
    for (int m = 0; m < kMasks; ++m) {
      for (; masks[m]; masks[m] &= masks[m] - 1) {
        const unsigned bit = __ffs(masks[m]) - 1, word = 16 * m + bit % 16;
        found[next++] = (word / 4 * 32 + threadIdx.x) * kRun + word % 4 * 2 + bit / 16;
      }
    }
    if (threadIdx.x < -total % 4) found[total + threadIdx.x] = ~0u;
    __syncwarp();
    for (unsigned i = threadIdx.x; i < slots; i += 32) {
      if (i >= total) {
        positions[i] = 0, residuals[i] = 0;
        continue;
      }
      const unsigned position = found[i];
      const float value = element<kBF16>(row.data, position);
      unsigned slot = 0;
      for (unsigned k = 0; k < total; k += 4) {
        const uint4 others = *reinterpret_cast<const uint4*>(found + k);
        slot += (others.x < position) + (others.y < position) + (others.z < position) + (others.w < position);
      }
      positions[slot] = position, residuals[slot] = residual_of(value, low, high);
    }
  }

 private:
  // Bisects for the k-th of the partial extremes. A rank counts codes from zero toward that end.
  template <End E>
  __device__ float inner_bound(int k) const {
    constexpr int kInfinity = 0x7F80;
    const auto rank = [](unsigned code) { return (code & 0x8000 ? -E : E) * int(code & 0x7FFF); };
    const auto value = [](int rank) { return decode<kBF16>(E * rank < 0 ? 0x8000 - E * rank : E * rank); };
    unsigned extremes[4] = {words[0], words[1], words[2], words[3]};
#pragma unroll
    for (int i = 4; i < kWords; ++i) extremes[i % 4] = outermost<E>(extremes[i % 4], words[i]);
    // The lanes' own extremes bracket it if k is at most 32, and those of their halves if it is at most 64.
    const unsigned both = outermost<E>(outermost<E>(extremes[0], extremes[1]), outermost<E>(extremes[2], extremes[3]));
    const bool empty = (both & 0x7FFF) > kInfinity;
    const int first = empty ? -kInfinity : rank(both), second = empty ? -kInfinity : rank(both >> 16);
    int low = __reduce_min_sync(kAllLanes, k <= 32 ? max(first, second) : min(first, second));
    int high = __reduce_max_sync(kAllLanes, max(first, second));
    while (low < high) {
      const int middle = (low + high) >> 1;
      int inside = 0;
#pragma unroll
      for (int j = 0; j < 4; ++j) inside = count_halves(not_beyond<E>(extremes[j], pair_of(value(middle))), inside);
      if (__reduce_add_sync(kAllLanes, 8 - inside) < k) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    return value(low);
  }
};
