// Attention's products on the tensor cores of sm_80 and later. A block is one warpgroup with one work item, and copies
// the next stage while it works on this one. attention.cuh describes the interface.
#pragma once

#include "attention/attention_tile.cuh"

namespace attention {

constexpr int kThreads = kWarpgroupThreads;

ATTENTION_INLINE void start_scores(float (&scores)[kScores], const Operand& a, Tile b) {
  clear(scores);
#pragma unroll
  for (int column = 0; column < kWidth; column += 16) {
    unsigned left[4], right[4];
    a.fragment(left, column);
#pragma unroll
    for (int row = 0; row < kTileRows; row += 16) {
      ptx::load_matrices(right, b.chunk(lane() / 16 * 8 + lane() % 8, column + (lane() & 8)) + row * kRowBytes);
      ptx::mma(scores + row / 2, left, right);
      ptx::mma(scores + row / 2 + 4, left, right + 2);
    }
  }
}

ATTENTION_INLINE void start_sum(Sum& sum, const Weights& weights, Tile b, bool add) {
  if (!add) clear(sum);
#pragma unroll
  for (int row = 0; row < kTileRows; row += 16) {
#pragma unroll
    for (int column = 0; column < kWidth; column += 16) {
      unsigned right[4];
      ptx::load_matrices_transposed(right, b.chunk(lane() % 16, column + lane() / 16 * 8) + row * kRowBytes);
      ptx::mma(sum + column / 2, weights.pairs + row / 4, right);
      ptx::mma(sum + column / 2 + 4, weights.pairs + row / 4, right + 2);
    }
  }
}

ATTENTION_INLINE void start_copy(Tile to, Rows from, int first) {
  constexpr int kChunks = kTileWidth / 8, kRowsAtOnce = kThreads / kChunks;
  const int column = threadIdx.x % kChunks * 8;
#pragma unroll
  for (int r = 0; r < kTileRows; r += kRowsAtOnce) {
    const int row = r + threadIdx.x / kChunks;
    if (kWidth == kTileWidth || column < kWidth) ptx::copy_async(to.chunk(row, column), from.at(first + row) + column);
  }
}

// Shared memory is the resident tiles, slot 1, slot 0, and the slots' statistics. Resident tiles that move to registers
// are read before slot 1 is first filled, so its place may overlap theirs.
template <class Pass>
struct Pipeline {
  static constexpr int kOverlap = !kResidentInRegisters ? 0 : Pass::kResident < 2 ? Pass::kResident : 2;
  static constexpr int kSlotsAt = (Pass::kResident - kOverlap) * kTileBytes, kStatsAt = kSlotsAt + 4 * kTileBytes;
  static_assert(kStatsAt + 2 * kStatsBytes <= SHARED_BYTES);

  const Problem& problem;
  WorkItem item;
  int stage = 0;

  ATTENTION_INLINE Tile resident(int i) const { return {ptx::dynamic_shared() + i * kTileBytes}; }
  ATTENTION_INLINE void release_resident() {}

  ATTENTION_INLINE Stage place() const {
    const unsigned shared = ptx::dynamic_shared();
    const int slot = stage % 2;
    return {shared + kSlotsAt + (1 - slot) * 2 * kTileBytes, shared + kStatsAt + slot * kStatsBytes};
  }

  ATTENTION_INLINE void start_stage() const {
    if (stage == Pass::steps(problem, item)) return;
    const Position at = Pass::position(problem, item, stage);
#pragma unroll
    for (int i = 0; i < 2; i++) start_copy(place().tile(i), problem.rows(Pass::streamed(i), at), at.first);
    if (Pass::kByKeys && threadIdx.x < kStatsBytes / 16) {
      const auto* chunks = reinterpret_cast<const uint4*>(problem.stats(at));
      ptx::copy_async(place().stats + 16 * threadIdx.x, chunks + threadIdx.x);
    }
  }

  // next refills the slot of the stage before, which every warp has left once it reaches the barrier.
  ATTENTION_INLINE Stage next() {
    const Stage current = place();
    ptx::await_copies();
    __syncthreads();
    stage++;
    start_stage();
    return current;
  }
  ATTENTION_INLINE void release() {}
};

template <class Pass, class Body>
ATTENTION_INLINE void for_each_item(const Problem& problem, Body body) {
  const WorkItem item = Pass::block_item(problem);
  Pipeline<Pass> pipeline{problem, item};
#pragma unroll
  for (int i = 0; i < Pass::kResident; i++)
    start_copy(pipeline.resident(i), problem.rows(Pass::resident(i), item), item.first);
  pipeline.start_stage();
  ptx::await_copies();
  __syncthreads();
  body(item, pipeline);
}

}  // namespace attention
