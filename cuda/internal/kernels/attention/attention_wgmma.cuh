// Attention's products on Hopper. One block stays on each multiprocessor. Its GROUPS warpgroups take neighbouring
// tasks and share one stream of stages, which a further warpgroup has the copy engine fill. The groups drift apart, so
// one's exponentials and stores hide behind another's products. attention.cuh describes the interface.
#pragma once

#include "attention/attention_tile.cuh"
#include "ptx/tma.cuh"
#include "ptx/wgmma.cuh"

namespace attention {

constexpr int kGroups = GROUPS, kStages = STAGES, kThreads = (kGroups + 1) * kGroupThreads;

// Tiles that stay in shared memory need a second slot for the next task's.
constexpr int kHeldSlots = kHeldInRegisters ? 1 : 2;

// The copying warpgroup gives up the registers that it does not need.
constexpr int kBlockRegisters = 512 / (kGroups + 1) / 8 * 8 * (kGroups + 1);
constexpr int kGroupRegisters = (kBlockRegisters - 24) / kGroups / 8 * 8;
constexpr int kCopierRegisters = kBlockRegisters - kGroups * kGroupRegisters;

static_assert(kPanelWidth == 64 && kGroups > 1);

// With so few, a sum's weights must not outlive their step, or the assembler makes every product synchronous.
constexpr bool kScarceRegisters = kGroupRegisters < 128;

// describe locates a tile's columns from the given one on.
ATTENTION_INLINE ptx::Descriptor describe(Tile tile, int column) {
  return ptx::Descriptor::at(tile.address, kPanelBytes) + Tile{0}.chunk(0, column);
}

ATTENTION_INLINE void start_scores(float (&scores)[kScores], const Operand& a, Tile b) {
  ptx::wgmma_begin();
#pragma unroll
  for (int column = 0; column < kWidth; column += 16) {
    if constexpr (kHeldInRegisters) {
      ptx::wgmma<false>(scores, a.pairs + column / 4, describe(b, column), column > 0);
    } else {
      ptx::wgmma(scores, describe(a.tile, column), describe(b, column), column > 0);
    }
  }
  ptx::wgmma_commit();
}

ATTENTION_INLINE void start_sum(Sum& sum, Weights& weights, Tile b, bool add) {
  if (add) ptx::pin(sum);
  ptx::pin(weights.pairs);
  ptx::wgmma_begin();
#pragma unroll
  for (int row = 0; row < kTileRows; row += 16) {
    ptx::wgmma<true>(sum, weights.pairs + row / 4, describe(b, 0) + row * kRowBytes, add || row > 0);
  }
  ptx::wgmma_commit();
}

// overlap has values computed before the next finish, which the assembler would otherwise hoist above them. Among
// more groups, it is cheaper to let the others fill that gap.
ATTENTION_INLINE void overlap(const float (&values)[kScores]) {
  if constexpr (kGroups == 2) ptx::demand(values);
}

// keep_until_here must follow a loop that multiplies by operands. The assembler of CUDA 13.0 may otherwise take a
// product for the last use of its left factor, and overwrite those registers before the next turn.
template <class... Operands>
ATTENTION_INLINE void keep_until_here(const Operands&... operands) {
  if constexpr (kHeldInRegisters) (ptx::demand(operands.pairs), ...);
}

template <int kPending, class... Results>
ATTENTION_INLINE void finish(Results&... results) {
  ptx::wgmma_await<kPending>();
  (ptx::pin(results), ...);
}

// Ring is a thread's position in a cycle of slots, each with a barrier for being filled and one for being freed.
template <int kSlots>
struct Ring {
  static constexpr int kBytes = 16 * kSlots;
  unsigned barriers;
  int slot = 0, oldest = 0;  // the next to fill or to read, and the next to release
  unsigned lap = 0;

  ATTENTION_INLINE ptx::Barrier filled(int at) const { return {barriers + 16 * at}; }
  ATTENTION_INLINE ptx::Barrier freed(int at) const { return {barriers + 16 * at + 8}; }

  ATTENTION_INLINE void init() const {
    for (int at = 0; at < kSlots; at++) {
      filled(at).init(1);
      freed(at).init(kGroups * kGroupThreads);
    }
  }

  ATTENTION_INLINE void advance() {
    if (++slot == kSlots) slot = 0, lap ^= 1;
  }

  // claim returns the barrier on which the copier's next bytes are to land.
  ATTENTION_INLINE ptx::Barrier claim(unsigned bytes) const {
    freed(slot).await(lap ^ 1);
    filled(slot).arrive_expecting(bytes);
    return filled(slot);
  }

  ATTENTION_INLINE void await() const { filled(slot).await(lap); }

  // release is for every thread: that costs no more than one for each warp, and the race checker can follow it.
  ATTENTION_INLINE void release() {
    freed(oldest).arrive();
    if (++oldest == kSlots) oldest = 0;
  }
};

// Shared memory is the held tiles by slot and group, the stages, their summaries, and the barriers.
template <class Pass>
struct Feed {
  static constexpr int kStagesAt = kHeldSlots * kGroups * Pass::kHeld * kTileBytes;
  static constexpr int kSummariesAt = kStagesAt + kStages * 2 * kTileBytes;
  static constexpr int kBarriersAt = kSummariesAt + (Pass::kByKeys ? kStages * kSummaryBytes : 0);
  static_assert(kBarriersAt + Ring<kStages>::kBytes + Ring<kHeldSlots>::kBytes <= SHARED_BYTES);

  Ring<kStages> stages{ptx::dynamic_shared() + kBarriersAt};
  Ring<kHeldSlots> holds{stages.barriers + Ring<kStages>::kBytes};
  int seat = 0;  // which of the block's tasks held gives

  ATTENTION_INLINE Tile held(int i) const {
    return {ptx::dynamic_shared() + ((holds.slot * kGroups + seat) * Pass::kHeld + i) * kTileBytes};
  }
  ATTENTION_INLINE void release_held() {
    if (kHeldInRegisters) holds.release();
  }

  ATTENTION_INLINE Stage place() const {
    const unsigned shared = ptx::dynamic_shared();
    return {shared + kStagesAt + stages.slot * 2 * kTileBytes, shared + kSummariesAt + stages.slot * kSummaryBytes};
  }
  ATTENTION_INLINE Stage next() {
    const Stage current = place();
    stages.await();
    stages.advance();
    return current;
  }
  ATTENTION_INLINE void release() { stages.release(); }
};

// for_each_bundle deals out bundles of kGroups tasks, as visit(longest task, how many, second). A long bundle of one
// head is paired with a short one of the next, which evens the load, while blocks that run together share heads in L2.
template <class Pass, class Visit>
ATTENTION_INLINE void for_each_bundle(const Problem& problem, Visit visit) {
  const unsigned heads = problem.batch * problem.heads, bundles = (problem.tasks_per_head() + kGroups - 1) / kGroups;
#pragma unroll 1
  for (unsigned turn = 0;; turn++) {
    const unsigned pair = blockIdx.x + turn / 2 * gridDim.x, second = turn % 2, head = pair / bundles * 2 + second;
    if (head - second >= heads) return;
    if (head == heads) continue;
    const int rank = (second ? bundles - 1 - pair % bundles : pair % bundles) * kGroups;
    visit(Pass::task(problem, head, rank), min(kGroups, problem.tasks_per_head() - rank), second);
  }
}

// seated returns a task of a bundle. It starts as many steps into the walk of the longest as its seat says.
template <class Pass>
ATTENTION_INLINE Task seated(Task longest, int seat) {
  return {longest.sequence, longest.head, Pass::token(longest, seat)};
}

ATTENTION_INLINE const ptx::TensorMap* map_of(const Problem& problem, Source source) {
  return static_cast<const ptx::TensorMap*>(problem.maps) + (source < kOut ? 0 : 1 + source - kOut);
}

ATTENTION_INLINE void start_copy(Tile to, const Problem& problem, Source source, Task task, int first,
                                 ptx::Barrier landed) {
#pragma unroll
  for (int column = 0; column < kWidth; column += kPanelWidth) {
    ptx::copy_box(to.chunk(0, column), map_of(problem, source), problem.column(source, task) + column, first,
                  task.sequence, landed);
  }
}

template <class Pass>
ATTENTION_INLINE void copy_bundle(const Problem& problem, Feed<Pass>& feed, Task longest, int count) {
  const ptx::Barrier held = feed.holds.claim(count * Pass::kHeld * kTileBytes);
#pragma unroll 1
  for (feed.seat = 0; feed.seat < count; feed.seat++) {
    const Task task = seated<Pass>(longest, feed.seat);
#pragma unroll
    for (int i = 0; i < Pass::kHeld; i++) start_copy(feed.held(i), problem, Pass::held(i), task, task.first, held);
  }
  feed.holds.advance();

  const int steps = Pass::steps(problem, longest);
#pragma unroll 1
  for (int step = 0; step < steps; step++, feed.stages.advance()) {
    const int first = Pass::token(longest, step);
    const ptx::Barrier landed = feed.stages.claim(2 * kTileBytes + (Pass::kByKeys ? kSummaryBytes : 0));
#pragma unroll
    for (int i = 0; i < 2; i++) start_copy(feed.place().tile(i), problem, Pass::met(i), longest, first, landed);
    if (Pass::kByKeys) ptx::copy_bytes(feed.place().summary, problem.summary(longest, first), kSummaryBytes, landed);
  }
}

template <class Pass, class Body>
ATTENTION_INLINE void for_each_task(const Problem& problem, Body body) {
  Feed<Pass> feed;
  const int group = __shfl_sync(kWholeWarp, threadIdx.x / kGroupThreads, 0);  // shows the compiler that it is uniform
  if (threadIdx.x == 0) {
    feed.stages.init();
    feed.holds.init();
    ptx::publish_barriers();
  }
  __syncthreads();

  if (group == kGroups) {
    ptx::shrink_registers<kCopierRegisters>();
    if (__shfl_sync(kWholeWarp, warp_row(), 0) != 0 || !ptx::elect()) return;
    ptx::acquire(map_of(problem, kQueries));
    if (problem.d_out != nullptr) ptx::acquire(map_of(problem, kOut)), ptx::acquire(map_of(problem, kDOut));
    for_each_bundle<Pass>(problem, [&](Task longest, int count, bool) { copy_bundle(problem, feed, longest, count); });
  } else {
    ptx::grow_registers<kGroupRegisters>();
    for_each_bundle<Pass>(problem, [&](Task longest, int count, bool second) {
      feed.seat = second ? kGroups - 1 - group : group;  // so that no group always has the longest task
      const Task task = seated<Pass>(longest, feed.seat);
      const bool idle = feed.seat >= count;
      const int unused = idle ? Pass::steps(problem, longest) : feed.seat;
#pragma unroll 1
      for (int stage = 0; stage < unused; stage++) {
        feed.next();
        feed.release();
      }
      feed.holds.await();
      if (!idle) body(task, feed);
      if (idle || !kHeldInRegisters) feed.holds.release();
      feed.holds.advance();
    });
  }
}

}  // namespace attention
