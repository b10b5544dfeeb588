// backend.Largest, of rows in FORMAT. Each value and its column make one 64-bit key, and no two are equal. A block
// keeps the largest count of its kThreads * kOwn keys, in order, and the next launch takes those of all blocks.
#include "common/formats.cuh"
#include "ptx/overlap.cuh"

typedef unsigned long long Key;  // 0 stands for none
constexpr int kThreads = 256, kOwn = 16;

// This turns the order of floats into that of integers, and back.
__device__ inline unsigned flipped(unsigned bits, bool negative) { return bits ^ (negative ? ~0u : 0x80000000u); }

// The first launch reads values, and the others keys. The last, of one block a row, writes out in place of kept.
extern "C" __global__ void __launch_bounds__(kThreads)
    largest(const void* values, const Key* keys, Size stride, Size cols, Size count, Key* kept, uint2* out,
            Control* control) {
  __shared__ Key maxima[kThreads], candidates[kMostLargest * kOwn], floor;
  __shared__ unsigned found;
  ptx::let_next_start();
  if (threadIdx.x == 0) floor = 1, found = 0;
  ptx::await_earlier();
  Key own[kOwn], most = 0;
  float probed = 0.0f;
#pragma unroll
  for (int i = 0; i < kOwn; ++i) {
    const Size col = (blockIdx.x * kOwn + i) * kThreads + threadIdx.x;
    const Index at = Index(blockIdx.y) * stride + min(col, cols - 1);
    if (values) {
      const float x = element<FORMAT>(values, at) + 0.0f;  // -0 ties with 0
      probed = probe(probed, x);
      own[i] = Key(flipped(__float_as_uint(x), __float_as_int(x) < 0)) << 32 | ~col;
    } else {
      own[i] = keys[at];
    }
    own[i] = col < cols ? own[i] : 0, most = max(most, own[i]);
  }
  report(probed, control);
  const auto rank = [](Key key, const Key* among, Size length) {
    Size above = 0;
#pragma unroll 8
    for (Size i = 0; i < length; ++i) above += among[i] > key;
    return above;
  };

  // Only the count threads with the largest maxima can hold any of the largest keys.
  maxima[threadIdx.x] = most;
  __syncthreads();
  if (most != 0 && rank(most, maxima, kThreads) == count - 1) floor = most;
  __syncthreads();
#pragma unroll
  for (const Key key : own) {
    if (key >= floor) candidates[atomicAdd(&found, 1u)] = key;
  }
  __syncthreads();
  const Index first = (Index(blockIdx.y) * gridDim.x + blockIdx.x) * count;
  for (Size i = threadIdx.x; i < max(found, count); i += kThreads) {
    const Key key = i < found ? candidates[i] : 0;
    const Size place = i < found ? rank(key, candidates, found) : i;
    if (place < count && kept) kept[first + place] = key;
    if (place < count && !kept) out[first + place] = {~unsigned(key), flipped(key >> 32, key >> 63 == 0)};
  }
}
