// The persistent schedule on Hopper: one block stays on each multiprocessor, and takes one tile group after another.
#pragma once

#include "attention/attention_wgmma_pipeline.cuh"
#include "ptx/wgmma.cuh"

namespace attention {

// for_each_tile_group calls visit(group, second) for this block's share. A long group of one head is paired with a
// short one of the next, which evens the load, while blocks that run together share heads in L2.
template <class Pass, class Visit>
ATTENTION_INLINE void for_each_tile_group(const Problem& problem, Visit visit) {
  const int items = Pass::items_per_head(problem);
  const unsigned heads = problem.batch * Pass::heads(problem), groups = (items + kConsumers - 1) / kConsumers;
#pragma unroll 1
  for (unsigned turn = 0;; turn++) {
    const unsigned pair = blockIdx.x + turn / 2 * gridDim.x, second = turn % 2, head = pair / groups * 2 + second;
    if (head - second >= heads) return;
    if (head == heads) continue;
    const int rank = (second ? groups - 1 - pair % groups : pair % groups) * kConsumers;
    const unsigned taken = Pass::kByKeys ? head : heads - 1 - head;  // first what the kernel before has left in L2
    visit(TileGroup{Pass::item(problem, taken, rank), min(kConsumers, items - rank)}, second);
  }
}

template <class Pass, class Body>
ATTENTION_INLINE void for_each_item(const Problem& problem, Body body) {
  Pipeline<Pass> pipeline{Epilogue{problem}};
  // The shuffle shows the compiler that it is uniform.
  const int warpgroup = __shfl_sync(kWholeWarp, threadIdx.x / kWarpgroupThreads, 0);
  if (threadIdx.x == 0) {
    pipeline.stages.init();
    pipeline.residents.init();
    ptx::publish_shared();
  }
  __syncthreads();

  if (warpgroup == kConsumers) {
    ptx::shrink_registers<kProducerRegisters>();
    if (__shfl_sync(kWholeWarp, warp_row(), 0) != 0 || !ptx::elect()) return;
    acquire_maps(problem);
    for_each_tile_group<Pass>(problem, [&](TileGroup group, bool) { produce(problem, pipeline, group); });
  } else {
    ptx::grow_registers<kConsumerRegisters>();
    for_each_tile_group<Pass>(problem, [&](TileGroup group, bool second) {
      // The order alternates, so that no consumer always has the longest item.
      consume(problem, pipeline, group, second ? kConsumers - 1 - warpgroup : warpgroup, body);
    });
    pipeline.epilogue.finish(problem);
  }
}

}  // namespace attention
