// The pipeline from global to shared memory on Hopper. A block's producer warpgroup has the copy engine (TMA) fill a
// ring of stages, which all its consumer warpgroups read. The consumers drift apart, so one's exponentials and stores
// hide behind another's products.
#pragma once

#include "attention/attention_tile.cuh"
#include "ptx/tma.cuh"

#if CAST
#include "attention/attention_cast.cuh"
#endif

namespace attention {

#if !CAST
struct Epilogue {
  ATTENTION_INLINE explicit Epilogue(const Problem&) {}
  ATTENTION_INLINE void finish(const Problem&) const {}
};
#endif

constexpr int kConsumers = CONSUMERS, kStages = STAGES, kThreads = (kConsumers + 1) * kWarpgroupThreads;

// Tiles that stay in shared memory need a second slot for the next item's.
constexpr int kResidentSlots = kResidentInRegisters ? 1 : 2;

// The producer gives up the registers that it does not need.
constexpr int kBlockRegisters = 512 / (kConsumers + 1) / 8 * 8 * (kConsumers + 1);
constexpr int kConsumerRegisters = (kBlockRegisters - 24) / kConsumers / 8 * 8;
constexpr int kProducerRegisters = kBlockRegisters - kConsumers * kConsumerRegisters;

static_assert(kConsumers > 1);

// Ring is a thread's position in a cycle of slots, each with a barrier for being full and one for being empty again.
template <int kSlots>
struct Ring {
  static constexpr int kBytes = 16 * kSlots;
  unsigned barriers;
  int slot = 0, oldest = 0;  // the next to fill or to read, and the next to release
  unsigned phase = 0;

  ATTENTION_INLINE ptx::Barrier full(int at) const { return {barriers + 16 * at}; }
  ATTENTION_INLINE ptx::Barrier empty(int at) const { return {barriers + 16 * at + 8}; }

  ATTENTION_INLINE void init() const {
    for (int at = 0; at < kSlots; at++) {
      full(at).init(1);
      empty(at).init(kConsumers * kWarpgroupThreads);
    }
  }

  ATTENTION_INLINE void advance() {
    if (++slot == kSlots) slot = 0, phase ^= 1;
  }

  // acquire returns the barrier on which the producer's next bytes are to land.
  ATTENTION_INLINE ptx::Barrier acquire(unsigned bytes) const {
    empty(slot).await(phase ^ 1);
    full(slot).arrive_expecting(bytes);
    return full(slot);
  }

  ATTENTION_INLINE void await() const { full(slot).await(phase); }

  // release is for every thread: that costs no more than one for each warp, and the race checker can follow it.
  ATTENTION_INLINE void release() {
    empty(oldest).arrive();
    if (++oldest == kSlots) oldest = 0;
  }
};

// Shared memory is the resident tiles by slot and member, the spare ones, the stages, their statistics, and the
// barriers.
template <class Pass>
struct Pipeline {
  static constexpr int kSpareAt = kResidentSlots * kConsumers * Pass::kResident * kTileBytes;
  static constexpr int kSpareBytes = CAST && kResidentInRegisters ? Pass::kResults * kTileBytes : 0;
  static constexpr int kStagesAt = kSpareAt + kConsumers * kSpareBytes;
  static constexpr int kStatsAt = kStagesAt + kStages * 2 * kTileBytes;
  static constexpr int kBarriersAt = kStatsAt + (Pass::kByKeys ? kStages * kStatsBytes : 0);
  static_assert(kBarriersAt + Ring<kStages>::kBytes + Ring<kResidentSlots>::kBytes <= SHARED_BYTES);

  Epilogue epilogue;
  Ring<kStages> stages{ptx::dynamic_shared() + kBarriersAt};
  Ring<kResidentSlots> residents{stages.barriers + Ring<kStages>::kBytes};
  int member = 0;  // the item of the tile group whose tiles resident gives

  ATTENTION_INLINE Tile resident(int i) const {
    return {ptx::dynamic_shared() + ((residents.slot * kConsumers + member) * Pass::kResident + i) * kTileBytes};
  }
  ATTENTION_INLINE void release_resident() {
    if (kResidentInRegisters) residents.release();
  }

  // spare is the first of the tiles in which an epilogue may leave the item's results. Resident ones are free by then.
  ATTENTION_INLINE Tile spare() const {
    if (!kResidentInRegisters) return resident(0);
    return {ptx::dynamic_shared() + kSpareAt + threadIdx.x / kWarpgroupThreads * kSpareBytes};
  }

  ATTENTION_INLINE Stage place() const {
    const unsigned shared = ptx::dynamic_shared();
    return {shared + kStagesAt + stages.slot * 2 * kTileBytes, shared + kStatsAt + stages.slot * kStatsBytes};
  }
  ATTENTION_INLINE Stage next() {
    const Stage current = place();
    stages.await();
    stages.advance();
    return current;
  }
  ATTENTION_INLINE void release() { stages.release(); }
};

// TileGroup is up to kConsumers neighbouring work items of one head. Its members share the stages of the longest.
struct TileGroup {
  WorkItem longest;
  int count;
};

ATTENTION_INLINE const ptx::TensorMap* map_of(const Problem& problem, Source source) {
  return static_cast<const ptx::TensorMap*>(problem.maps) + Problem::base(source);
}

ATTENTION_INLINE void acquire_maps(const Problem& problem) {
  ptx::acquire(map_of(problem, kQueries));
  if (!kPacked) ptx::acquire(map_of(problem, kKeys)), ptx::acquire(map_of(problem, kValues));
  if (problem.d_out != nullptr) ptx::acquire(map_of(problem, kOut)), ptx::acquire(map_of(problem, kDOut));
}

ATTENTION_INLINE void start_copy(Tile to, const Problem& problem, Source source, Position at, ptx::Barrier landed) {
#pragma unroll
  for (int column = 0; column < kTileWidth; column += kPanelWidth) {
    ptx::copy_box(to.chunk(0, column), map_of(problem, source), problem.column(source, at) + column, at.first,
                  at.sequence, landed);
  }
}

// produce copies a tile group's resident tiles, and then its stages.
template <class Pass>
ATTENTION_INLINE void produce(const Problem& problem, Pipeline<Pass>& pipeline, TileGroup group) {
  const ptx::Barrier resident = pipeline.residents.acquire(group.count * Pass::kResident * kTileBytes);
#pragma unroll 1
  for (pipeline.member = 0; pipeline.member < group.count; pipeline.member++) {
    const WorkItem item = Pass::later(group.longest, pipeline.member);
#pragma unroll
    for (int i = 0; i < Pass::kResident; i++)
      start_copy(pipeline.resident(i), problem, Pass::resident(i), item, resident);
  }
  pipeline.residents.advance();

  const int steps = Pass::steps(problem, group.longest);
#pragma unroll 1
  for (int step = 0; step < steps; step++, pipeline.stages.advance()) {
    const Position at = Pass::position(problem, group.longest, step);
    const ptx::Barrier landed = pipeline.stages.acquire(2 * kTileBytes + (Pass::kByKeys ? kStatsBytes : 0));
#pragma unroll
    for (int i = 0; i < 2; i++) start_copy(pipeline.place().tile(i), problem, Pass::streamed(i), at, landed);
    if (Pass::kByKeys) ptx::copy_bytes(pipeline.place().stats, problem.stats(at), kStatsBytes, landed);
  }
}

// consume runs body on one member of a tile group. It first releases the stages that only longer members need.
template <class Pass, class Body>
ATTENTION_INLINE void consume(const Problem& problem, Pipeline<Pass>& pipeline, TileGroup group, int member,
                              Body body) {
  pipeline.member = member;
  const WorkItem item = Pass::later(group.longest, member);
  const bool idle = member >= group.count;
  const int unused = idle ? Pass::steps(problem, group.longest) : Pass::steps_saved(problem, group.longest, member);
#pragma unroll 1
  for (int stage = 0; stage < unused; stage++) {
    pipeline.next();
    pipeline.release();
  }
  pipeline.residents.await();
  if (!idle) body(item, pipeline);
  if (idle || !kResidentInRegisters) pipeline.residents.release();
  pipeline.residents.advance();
}

}  // namespace attention
