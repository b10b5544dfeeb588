// What the three passes of causal attention share: forward, dQ, and dK with dV.
//
// A group of 4 warps holds a tile of 64 tokens of one head, and walks over the tiles that they meet, from the diagonal
// outwards. Each result is summed by one thread in a fixed order, so there is nothing to race.
//
// A pass is written once, against one of three interchangeable headers, which METHOD names. Each provides:
//
//   for_each_task<Pass>(problem, body)   calls body(task, feed) in each group, for each of its tasks
//   feed.held(i), feed.release_held()    the group's own Tiles, and the promise that they have become Operands
//   feed.next(), feed.release()          the next step's Stage, and the end of the oldest one's use
//   stage.tile(i), stage.figures(f, j)   the step's two Tiles, and the thread's part of row j of their Summary
//   Operand, Weights                     a held Tile, and a 64 x 64 fragment, as left factors
//   row_dots(dots, operand, tile)        the dot products of like rows
//   start_scores(scores, operand, tile)  scores = operand tileᵀ
//   start_sum(sum, weights, tile, add)   sum = weights tile, or sum += weights tile
//   finish<n>(results...)                waits for all but the latest n products
//   store(rows, task, sum, factors)      writes a Sum, with a factor for each row
//
// Matrices in registers are fragments, as tensor cores lay them out: value i of a thread lies in row
// own_row() + 8 * half_of(i) and in column own_column() + column_of(i).
#pragma once

#include "ptx/mma.cuh"

#define ATTENTION_GENERAL 0
#define ATTENTION_MMA 1
#define ATTENTION_WGMMA 2

#define ATTENTION_INLINE __device__ __forceinline__

namespace attention {

using BF16 = unsigned short;
using Element = ELEMENT;

constexpr int kWidth = WIDTH, kTileRows = 64, kGroupThreads = 128;
constexpr int kScores = kTileRows * kTileRows / kGroupThreads;  // a thread's share of a step's scores
constexpr unsigned kWholeWarp = 0xffffffff;
constexpr float kLog2E = 1.44269504088896341f, kLn2 = 0.693147180559945309f;

ATTENTION_INLINE int lane() { return threadIdx.x % 32; }
ATTENTION_INLINE int warp_row() { return threadIdx.x % kGroupThreads / 32 * 16; }
ATTENTION_INLINE int own_row() { return warp_row() + lane() / 4; }
ATTENTION_INLINE int own_column() { return threadIdx.x % 4 * 2; }
ATTENTION_INLINE constexpr int half_of(int i) { return i / 2 % 2; }
ATTENTION_INLINE constexpr int column_of(int i) { return i / 4 * 8 + i % 2; }

ATTENTION_INLINE float infinity() { return __uint_as_float(0x7f800000); }
ATTENTION_INLINE float score_scale() { return 1 / sqrtf(kWidth); }

// exponent_scale turns a dot product into a power of two.
ATTENTION_INLINE float exponent_scale() { return score_scale() * kLog2E; }

// row_sum adds over the four threads that share a row.
ATTENTION_INLINE float row_sum(float x) {
  x += __shfl_xor_sync(kWholeWarp, x, 1);
  return x + __shfl_xor_sync(kWholeWarp, x, 2);
}

template <int kCount>
ATTENTION_INLINE void clear(float (&values)[kCount]) {
#pragma unroll
  for (float& value : values) value = 0;
}

enum Source { kQueries, kKeys, kValues, kOut, kDOut };

// Summary is what the gradient needs to know of 64 queries: log2 of each softmax's denominator, and dOut · Out. The
// padding after a sequence has an infinite denominator, and so no weight.
enum Figure { kLogSum, kExpected };
struct Summary {
  // Of each 16 queries, the 4 in one thread's columns lie together.
  alignas(16) float figures[2][kTileRows / 16][4][4];

  ATTENTION_INLINE float& at(Figure figure, int query) {
    return figures[figure][query / 16][query / 2 % 4][query / 8 % 2 * 2 + query % 2];
  }
};

// Task is the tokens, from first on, that a group holds.
struct Task {
  int sequence, head, first;
};

// Rows is one head's vectors in one sequence.
struct Rows {
  Element* start;
  long long stride;
  int count;

  // at gives the last row for any beyond it, so that padding can be read.
  ATTENTION_INLINE Element* at(int token) const { return start + min(token, count - 1) * stride; }
};

// Problem is the arguments of every pass, which ATTENTION_PARAMETERS lists again because launches take no structs.
struct Problem {
  Element *qkv, *out;
  float* log_sums;
  Element *d_out, *d_qkv;
  Summary* summaries;
  const void* maps;  // of qkv, out and d_out, for Hopper's copy engine
  int batch, heads, tokens;

  ATTENTION_INLINE int tasks_per_head() const { return (tokens + kTileRows - 1) / kTileRows; }
  ATTENTION_INLINE long long head_index(Task task) const { return 1ll * task.sequence * heads + task.head; }
  ATTENTION_INLINE float* log_sums_of(Task task) const { return log_sums + head_index(task) * tokens; }
  ATTENTION_INLINE Summary* summary(Task task, unsigned token) const {
    return summaries + head_index(task) * tasks_per_head() + token / kTileRows;
  }

  ATTENTION_INLINE int column(Source source, Task task) const {
    return ((source < kOut ? source * heads : 0) + task.head) * kWidth;
  }
  ATTENTION_INLINE Rows rows(Source source, Task task) const {
    return rows_in(source == kOut ? out : source == kDOut ? d_out : qkv, source, task);
  }
  ATTENTION_INLINE Rows gradient(Source source, Task task) const { return rows_in(d_qkv, source, task); }
  ATTENTION_INLINE Rows rows_in(Element* tensor, Source source, Task task) const {
    const long long stride = (source < kOut ? 3 : 1) * heads * kWidth;
    return {tensor + 1ll * task.sequence * tokens * stride + column(source, task), stride, tokens};
  }
};

#define ATTENTION_PARAMETERS                                                                                         \
  Element *qkv, Element *out, float *log_sums, Element *d_out, Element *d_qkv, Summary *summaries, const void *maps, \
      int batch, int heads, int tokens
#define ATTENTION_ARGUMENTS qkv, out, log_sums, d_out, d_qkv, summaries, maps, batch, heads, tokens

// Walk is the way of a pass. Queries walk back over keys and values, keys forward over queries and dOut. A pass holds
// the first kHeldTiles of its sources.
template <bool kHoldsKeys, int kHeldTiles>
struct Walk {
  static constexpr bool kByKeys = kHoldsKeys;
  static constexpr int kHeld = kHeldTiles;

  ATTENTION_INLINE static constexpr Source held(int i) {
    return kByKeys ? (i == 0 ? kKeys : kValues) : (i == 0 ? kQueries : i == 1 ? kDOut : kOut);
  }
  ATTENTION_INLINE static constexpr Source met(int i) {
    return kByKeys ? (i == 0 ? kQueries : kDOut) : (i == 0 ? kKeys : kValues);
  }

  // task returns a head's tasks by rank, the longest first.
  ATTENTION_INLINE static Task task(const Problem& problem, unsigned head_index, int rank) {
    const int place = kByKeys ? rank : problem.tasks_per_head() - 1 - rank;
    return {int(head_index / problem.heads), int(head_index % problem.heads), place * kTileRows};
  }
  ATTENTION_INLINE static Task block_task(const Problem& problem) {
    return task(problem, blockIdx.x / problem.tasks_per_head(), blockIdx.x % problem.tasks_per_head());
  }

  ATTENTION_INLINE static int steps(const Problem& problem, Task task) {
    return kByKeys ? problem.tasks_per_head() - unsigned(task.first) / kTileRows : unsigned(task.first) / kTileRows + 1;
  }

  // token is where the tiles of a step start.
  ATTENTION_INLINE static int token(Task task, int step) { return task.first + (kByKeys ? step : -step) * kTileRows; }

  // for_each_step calls step(first). The first, which alone meets the diagonal, gets code of its own.
  template <class Step>
  ATTENTION_INLINE static void for_each_step(const Problem& problem, Task task, Step step) {
    step(true);
#pragma unroll 1
    for (int left = steps(problem, task) - 1; left > 0; left--) step(false);
  }

  // mask hides, in the first step's scores, each key from the queries before it.
  ATTENTION_INLINE static void mask(float (&scores)[kScores]) {
    const int diagonal = own_row() - own_column();
#pragma unroll
    for (int i = 0; i < kScores; i++) {
      const int offset = column_of(i) - 8 * half_of(i);
      if (kByKeys ? offset < diagonal : offset > diagonal) scores[i] = -infinity();
    }
  }
};

#if METHOD != ATTENTION_WGMMA
// Other products are complete as soon as they start. attention_wgmma.cuh explains these.
constexpr bool kScarceRegisters = false;
template <int kPending, class... Results>
ATTENTION_INLINE void finish(Results&...) {}
ATTENTION_INLINE void overlap(const float (&)[kScores]) {}
template <class... Operands>
ATTENTION_INLINE void keep_until_here(const Operands&...) {}
#endif

}  // namespace attention

#if METHOD == ATTENTION_GENERAL
#include "attention/attention_general.cuh"
#elif METHOD == ATTENTION_MMA
#include "attention/attention_mma.cuh"
#else
#include "attention/attention_wgmma.cuh"
#endif
