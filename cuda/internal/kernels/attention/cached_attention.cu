// backend.CachedAttention, for heads of WIDTH in FORMAT, with GROUP query heads to each key-value head.
//
// Several tokens of a sequence take cache_append, and then attention's own kernels. One token takes attend_once.
#include "common/matrix.cuh"
#include "ptx/overlap.cuh"

#define CACHE_PARAMETERS                                                                                               \
  const void *qkv, void *keys, void *values, const int *lengths, const float *cosines, const float *sines, Size heads, \
      Size capacity

// Element i of a head, at one position. Without tables, it does not turn.
struct Rotation {
  int i, partner;
  bool turns;
  float cos = 1.0f, sin = 0.0f;

  __device__ Rotation(const float* cosines, const float* sines, Size position, int i)
      : i(i), partner((i + WIDTH / 2) % WIDTH), turns(cosines && i < WIDTH) {
    const Index at = Index(position) * (WIDTH / 2) + min(i, partner);
    if (turns) cos = cosines[at], sin = sines[at];
  }

  __device__ float of(const void* qkv, Index head) const {
    const float own = element<FORMAT>(qkv, head * WIDTH + i), other = element<FORMAT>(qkv, head * WIDTH + partner);
    return turns ? round_to<FORMAT>(own * cos + other * (i < partner ? -sin : sin)) : own;
  }
};

// A block takes a token.
extern "C" __global__ void cache_append(CACHE_PARAMETERS, Size queries, void* q) {
  const Size row = blockIdx.x, sequence = row / queries, kv_heads = heads / GROUP, all = heads + 2 * kv_heads;
  const Size position = max(lengths[sequence] - int(queries), 0) + row % queries;
  const Index cached = (Index(sequence) * capacity + position) * kv_heads * WIDTH;
  for (Size col = threadIdx.x; col < all * WIDTH; col += blockDim.x) {
    const Size head = col / WIDTH;
    const bool is_value = head >= heads + kv_heads;
    const float x =
        Rotation(is_value ? nullptr : cosines, sines, position, col % WIDTH).of(qkv, Index(row) * all + head);
    if (head < heads) {
      put_element<FORMAT>(q, Index(row) * heads * WIDTH + col, x);
    } else {
      put_element<FORMAT>(is_value ? values : keys, cached + (col - heads * WIDTH) % (kv_heads * WIDTH), x);
    }
  }
}

// LANES threads take a key, a run each, and each has PASSES keys.
constexpr int kThreads = 256, kWarps = kThreads / 32, kSplit = kThreads / LANES * PASSES;

// A block takes one query head, and kSplit of its keys. Where a sequence has more, each block leaves its largest
// score m, its sum of exp(score - m) and its weighted values in parts, and the last to arrive combines them in order.
extern "C" __global__ void __launch_bounds__(kThreads)
    attend_once(CACHE_PARAMETERS, void* out, float* parts, unsigned* arrivals) {
  __shared__ float fresh[3][LANES * kRun], sums[kWarps][LANES * kRun], totals[kWarps];
  __shared__ bool combines;
  ptx::let_next_start();
  const Size query = blockIdx.y * heads + blockIdx.z, kv_heads = heads / GROUP, kv_head = blockIdx.z / GROUP;
  const Size length = max(lengths[blockIdx.y], 1), start = blockIdx.x * kSplit, col = threadIdx.x % LANES * kRun;
  if (start >= length) return;
  const auto key_of = [=](int pass) { return start + pass * (kThreads / LANES) + threadIdx.x / LANES; };
  const auto place = [=](Size key) { return ((Index(blockIdx.y) * capacity + key) * kv_heads + kv_head) * WIDTH; };
  const auto load = [=](const void* cache, Size key) {
    const char* head = static_cast<const char*>(cache) + place(key) * (Layout<FORMAT>::bits / 8);
    return Matrix<FORMAT>{head, key + 1 < length, WIDTH}.load(0, col);
  };
  Run<FORMAT> k[PASSES], v[PASSES];
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) k[pass] = load(keys, key_of(pass)), v[pass] = load(values, key_of(pass));
  const Rotation rotation(cosines, sines, length - 1, threadIdx.x);

  ptx::await_earlier();
  if (threadIdx.x < LANES * kRun) {
    const Index first = Index(blockIdx.y) * (heads + 2 * kv_heads);
    float own[3] = {};
    if (threadIdx.x < WIDTH) {
      own[0] = rotation.of(qkv, first + blockIdx.z), own[1] = rotation.of(qkv, first + heads + kv_head);
      own[2] = element<FORMAT>(qkv, (first + heads + kv_heads + kv_head) * WIDTH + threadIdx.x);
      if (blockIdx.x == 0 && blockIdx.z % GROUP == 0) {
        put_element<FORMAT>(keys, place(length - 1) + threadIdx.x, own[1]);
        put_element<FORMAT>(values, place(length - 1) + threadIdx.x, own[2]);
      }
    }
#pragma unroll
    for (int i = 0; i < 3; ++i) fresh[i][threadIdx.x] = own[i];
  }
  __syncthreads();
  // The newest token's key and value may not be in the cache yet.
  const auto unpack = [&](const Run<FORMAT>& run, int which, int pass, Values& x) {
    run.unpack(x);
#pragma unroll
    for (int j = 0; j < kRun && key_of(pass) + 1 == length; ++j) x[j] = fresh[which][col + j];
  };

  float scores[PASSES], largest = -kFloatMax;
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    Values x;
    unpack(k[pass], 1, pass, x);
    float score = 0.0f;
#pragma unroll
    for (int j = 0; j < kRun; ++j) score = fmaf(x[j], fresh[0][col + j], score);
#pragma unroll
    for (int mask = 1; mask < LANES; mask *= 2) score += __shfl_xor_sync(kAllLanes, score, mask);
    scores[pass] = score * rsqrtf(WIDTH);
    if (key_of(pass) < length) largest = fmaxf(largest, scores[pass]);
  }
  largest = block_reduce<0>(largest, -kFloatMax, Max());

  float total = 0.0f;
  Values sum = {};
#pragma unroll
  for (int pass = 0; pass < PASSES; ++pass) {
    const float weight = key_of(pass) < length ? expf(scores[pass] - largest) : 0.0f;
    Values x;
    unpack(v[pass], 2, pass, x);
    total += weight;
#pragma unroll
    for (int j = 0; j < kRun; ++j) sum[j] = fmaf(weight, x[j], sum[j]);
  }
#pragma unroll
  for (int mask = LANES; mask < 32; mask *= 2) {
    total += __shfl_xor_sync(kAllLanes, total, mask);
#pragma unroll
    for (float& value : sum) value += __shfl_xor_sync(kAllLanes, value, mask);
  }
  if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = total;
#pragma unroll
  for (int j = 0; j < kRun && threadIdx.x % 32 < LANES; ++j) sums[threadIdx.x / 32][col + j] = sum[j];
  __syncthreads();

  const int i = min(int(threadIdx.x), WIDTH - 1);
  float result = total = 0.0f;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) result += sums[warp][i], total += totals[warp];
  if (const Size splits = (length + kSplit - 1) / kSplit; splits > 1) {
    const auto part = [=](Size split) { return parts + (Index(query) * gridDim.x + split) * (WIDTH + 2); };
    if (threadIdx.x < WIDTH) part(blockIdx.x)[i] = result;
    if (threadIdx.x == 0) part(blockIdx.x)[WIDTH] = largest, part(blockIdx.x)[WIDTH + 1] = total;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) combines = atomicAdd(arrivals + query, 1u) == splits - 1;
    __syncthreads();
    if (!combines) return;
    __threadfence();
    result = total = 0.0f, largest = -kFloatMax;
#pragma unroll 8
    for (Size split = 0; split < splits; ++split) {
      const float own = __ldcg(part(split) + WIDTH), most = fmaxf(largest, own);
      const float old = expf(largest - most), weight = expf(own - most);
      result = result * old + weight * __ldcg(part(split) + i);
      total = total * old + weight * __ldcg(part(split) + WIDTH + 1), largest = most;
    }
  }
  if (threadIdx.x < WIDTH) put_element<FORMAT>(out, Index(query) * WIDTH + i, result / total);
}
