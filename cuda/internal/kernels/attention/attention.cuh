// What the three passes of attention share: forward, dQ, and dK with dV. The method is FlashAttention's.
//
// A work item is a tile of 64 tokens of one head. A warpgroup (4 warps) keeps its item's tiles resident, while the
// tiles that they are multiplied by stream past, a pair in each step. Each result is summed by one thread in a fixed
// order, so there is nothing to race. attention_problem.cuh has the arguments, and attention_schedule.cuh the order and
// masks.
//
// A pass is written once, against one of three interchangeable sets of headers, which METHOD names. Each provides:
//
//   for_each_item<Pass>(problem, body)   calls body(item, pipeline) in each warpgroup, for each of its work items
//   pipeline.resident(i)                 the item's own Tiles
//   pipeline.release_resident()          the promise that they have become Operands
//   pipeline.next(), pipeline.release()  the next step's Stage, and the end of the oldest one's use
//   stage.tile(i)                        the step's two Tiles
//   stage.statistics(which, j)           the thread's part of their RowStats, for the j-th 16 queries
//   Operand, Weights                     a resident Tile, and a 64 x 64 fragment, as left factors
//   row_dots(dots, operand, tile)        the dot products of like rows
//   start_scores(scores, operand, tile)  scores = operand tileᵀ
//   start_sum(sum, weights, tile, add)   sum = weights tile, or sum += weights tile
//   finish<n>(results...)                waits for all but the latest n products
//   store(rows, item, sum, factors)      writes a Sum, with a factor for each row; passes call write, below
#pragma once

#define ATTENTION_GENERAL 0
#define ATTENTION_MMA 1
#define ATTENTION_WGMMA 2

#include "attention/attention_schedule.cuh"

#if METHOD != ATTENTION_WGMMA
namespace attention {

// Other products are complete as soon as they start. attention_wgmma.cuh explains these.
constexpr bool kScarceRegisters = false;
template <int kPending, class... Results>
ATTENTION_INLINE void finish(Results&...) {}
ATTENTION_INLINE void overlap(const float (&)[kScores]) {}
template <class... Operands>
ATTENTION_INLINE void keep_until_here(const Operands&...) {}

}  // namespace attention
#endif

#if METHOD == ATTENTION_GENERAL
#include "attention/attention_general.cuh"
#elif METHOD == ATTENTION_MMA
#include "attention/attention_mma.cuh"
#else
#include "attention/attention_wgmma.cuh"
#include "attention/attention_wgmma_schedule.cuh"
#endif

namespace attention {

// Result is an item's part of Problem::result, with a factor for each row.
struct Result {
  Source source;
  const Sum& sum;
  float factors[2];
};

// write ends an item. With CAST, the results go through attention_cast.cuh.
template <class Pass, class... More>
ATTENTION_INLINE void write(const Problem& problem, WorkItem item, Pipeline<Pass>& pipeline, const Result& first,
                            const More&... more) {
#if CAST
  pipeline.epilogue.run(problem, item, pipeline.spare(), first.source, first, more...);
#else
  const auto one = [&](const Result& r) { store(problem.result(r.source, item), item, r.sum, r.factors); };
  (one(more), ..., one(first));
#endif
}

}  // namespace attention
