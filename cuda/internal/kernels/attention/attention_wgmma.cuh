// Attention's products on Hopper's tensor cores, which run while the warpgroup goes on. attention.cuh describes the
// interface.
#pragma once

#include "attention/attention_wgmma_pipeline.cuh"
#include "ptx/wgmma.cuh"

namespace attention {

static_assert(kPanelWidth == 64);

// With so few registers, a sum's weights must not outlive their step, or the assembler makes every product synchronous.
constexpr bool kScarceRegisters = kConsumerRegisters < 128;

// describe locates a tile's columns from the given one on.
ATTENTION_INLINE ptx::Descriptor describe(Tile tile, int column) {
  return ptx::Descriptor::at(tile.address, kPanelBytes) + Tile{0}.chunk(0, column);
}

ATTENTION_INLINE void start_scores(float (&scores)[kScores], const Operand& a, Tile b) {
  ptx::wgmma_begin();
#pragma unroll
  for (int column = 0; column < kWidth; column += 16) {
    if constexpr (kResidentInRegisters) {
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
// more consumers, it is cheaper to let the others fill that gap.
ATTENTION_INLINE void overlap(const float (&values)[kScores]) {
  if constexpr (kConsumers == 2) ptx::demand(values);
}

// keep_until_here must follow a loop that multiplies by operands. The assembler of CUDA 13.0 may otherwise take a
// product for the last use of its left factor, and overwrite those registers before the next turn.
template <class... Operands>
ATTENTION_INLINE void keep_until_here(const Operands&... operands) {
  if constexpr (kResidentInRegisters) (ptx::demand(operands.pairs), ...);
}

template <int kPending, class... Results>
ATTENTION_INLINE void finish(Results&... results) {
  ptx::wgmma_await<kPending>();
  (ptx::pin(results), ...);
}

}  // namespace attention
