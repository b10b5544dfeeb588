// backend.MatMul of FP8 factors into BF16 on Hopper, with fast accumulation and no addend. It gives cuBLASLt's bits.
//
// One block stays on each multiprocessor. Its loader has the copy engine fill a ring of stages with A and B. Its three
// workers, a warpgroup each, take tiles in turn: while one has the tensor cores, the other two run an epilogue on
// theirs. A single warp issues on only 4 cycles of 10, so a formula needs more than one to keep up with the sums.
//
// Each warp leaves its 32 rows of the rounded tile in shared memory. From there the epilogue reads them in any layout,
// and with KEEP the copy engine writes them out.
#pragma once
#include "products/product_layout.cuh"
#include "ptx/wgmma.cuh"

namespace product {

constexpr int kThreads = (kWorkers + 1) * kWarpgroupThreads, kWorkerRegisters = 160, kLoaderRegisters = 32;

// PRODUCT_PARAMETERS lists these again, because launches take no structs. The result is rows x cols.
struct Problem {
  const ptx::TensorMap *a, *b, *out;
  const float *a_scale, *b_scale;
  const unsigned short* bias;
  Size rows, cols, terms;

  __device__ Tiles tiles() const { return {rows, cols}; }
  __device__ unsigned stages() const { return (terms + kRowBytes - 1) / kRowBytes; }
};

#define PRODUCT_PARAMETERS                                                                                       \
  const ptx::TensorMap *a_map, const ptx::TensorMap *b_map, const ptx::TensorMap *out_map, const float *a_scale, \
      const float *b_scale, const unsigned short *bias, Size m, Size n, Size k
#define PRODUCT_ARGUMENTS a_map, b_map, out_map, a_scale, b_scale, bias, m, n, k

// The first row of this warp's part of a tile.
__device__ inline unsigned warp_top() { return threadIdx.x % kWarpgroupThreads / 32 * kWarpRows; }

// Named barriers: one for each worker's own threads, and one at which the worker before hands it the tensor cores.
__device__ inline void sync_worker() { ptx::sync_named(1 + kWorkers + Shared::worker(), kWarpgroupThreads); }
__device__ inline void await_turn() { ptx::sync_named(1 + Shared::worker(), 2 * kWarpgroupThreads); }
__device__ inline void pass_turn() { ptx::arrive_named(1 + (Shared::worker() + 1) % kWorkers, 2 * kWarpgroupThreads); }

// Each block of the cluster fetches one panel's part of B for both.
__device__ __forceinline__ void load(const Problem& p) {
  const int own = blockIdx.x % 2;
  ptx::acquire(p.a), ptx::acquire(p.b);
  unsigned turn = 0;
#pragma unroll 1
  for (unsigned number = 0; p.tiles().has(number); ++number) {
    const Tile tile = p.tiles().at(number);
#pragma unroll 1
    for (Size term = 0; term < p.terms; term += kRowBytes, ++turn) {
      const unsigned slot = turn % kStages, stage = Shared::stage(slot);
      Shared::empty(slot).await(turn / kStages % 2 ^ 1);
      Shared::full(slot).arrive_expecting(Shared::kStageBytes);
      ptx::copy_box(stage, p.a, term, tile.top, 0, Shared::full(slot));
      ptx::copy_box_to_pair(stage + kTileBytes + own * kTileBytes / 2, p.b, term, tile.column(own), 0,
                            Shared::full(slot));
    }
  }
}

// Two products of 64 rows, which take A's groups of 8 rows in turn, so that each warp's rows lie together. In each, a
// thread has 8 sums of every 16 columns.
typedef float Sums[2][kTile / 2];

__device__ __forceinline__ void sum(Sums& sums, const Problem& p, unsigned number) {
  constexpr unsigned kWithinBlock = (1 << 18) - 1;  // the bits above name the block of the cluster
  constexpr unsigned kGroupBytes = 8 * kRowBytes;
  const auto release = [](unsigned turn) {
    if (threadIdx.x % 32 < 2) Shared::empty(turn % kStages).arrive_in(threadIdx.x % 32);
  };
  const unsigned first = number * p.stages(), end = first + p.stages();
  unsigned turn = first;
#pragma unroll 1
  do {
    const auto stage = ptx::Descriptor::at(Shared::stage(turn % kStages) & kWithinBlock, 0);
    Shared::full(turn % kStages).await(turn / kStages % 2);
    ptx::wgmma_begin();
#pragma unroll
    for (int term = 0; term < kRowBytes; term += 32) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        ptx::wgmma_fp8<A_FORMAT == kE5M2, B_FORMAT == kE5M2>(
            sums[half], (stage + (half * kGroupBytes + term)).bits<2 * kGroupBytes>(),
            (stage + (kTileBytes + term)).bits(), turn != first || term > 0);
      }
    }
    ptx::wgmma_commit();
    ptx::wgmma_await<1>();
    if (turn != first) release(turn - 1);
  } while (++turn != end);
  if (p.tiles().has(number + 1)) pass_turn();
  ptx::wgmma_await<0>();
  ptx::pin(sums[0]), ptx::pin(sums[1]);
  release(end - 1);
}

// Scales the sums, adds the bias and rounds, each by itself.
__device__ __forceinline__ void stage(const Sums& sums, float scale, const unsigned short* biases) {
  const unsigned lane = threadIdx.x % 32, row = warp_top() + lane / 8 % 2 * 16 + lane % 8;
#pragma unroll
  for (int col = 0; col < kTile; col += 16) {
    const uint2 bias = BIAS ? reinterpret_cast<const uint2*>(biases + col)[lane % 4] : uint2{};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      unsigned pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float low = sums[half][col / 2 + 2 * i] * scale, high = sums[half][col / 2 + 2 * i + 1] * scale;
        const unsigned two = i < 2 ? bias.x : bias.y;
        if (BIAS) low += decode<kBF16>(two), high += decode<kBF16>(two >> 16);
        pairs[i] = ptx::pack_bf16(low, high);
      }
      ptx::store_matrices(
          Shared::staged(col / kPanelCols, row, col % kPanelCols + lane / 16 * kRun) + half * 8 * kRowBytes, pairs);
    }
  }
}

// Waits until the copy engine has read the warp's staged rows, so that they may be overwritten.
__device__ inline void await_staged() {
  if (KEEP && threadIdx.x % 32 == 0) ptx::await_stores();
  __syncwarp();
}

// A worker's life. It calls epilogue.prepare(tile) before each tile's sum, and epilogue.run(tile) once that is staged.
template <typename Epilogue>
__device__ __forceinline__ void work(const Problem& p, Epilogue& epilogue, unsigned worker) {
  if (KEEP && threadIdx.x % 32 == 0) ptx::acquire(p.out);
#pragma unroll 1
  for (unsigned number = worker; p.tiles().has(number); number += kWorkers) {
    const Tile tile = p.tiles().at(number);
    const float scale = *p.a_scale * *p.b_scale;
    unsigned short* biases = Shared::biases(number % 2);
    epilogue.prepare(tile);
    if constexpr (BIAS) {  // a thread's four of each 16 lie together
      const unsigned i = threadIdx.x % kTile, col = tile.column(i / kPanelCols) + i % kPanelCols;
      biases[i / 16 * 16 + i / 2 % 4 * 4 + i / 8 % 2 * 2 + i % 2] = col < p.cols ? p.bias[col] : 0;
    }
    Sums sums = {};  // or ptxas would keep the last tile's alive through its epilogue
    ptx::pin(sums[0]), ptx::pin(sums[1]);
    number > 0 ? await_turn() : sync_worker();
    sum(sums, p, number);
    await_staged();
    stage(sums, scale, biases);
    if (KEEP) ptx::publish_shared();
    __syncwarp();
    if (KEEP && threadIdx.x % 32 == 0) {
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        ptx::store_box(p.out, tile.column(panel), tile.top + warp_top(), 0, Shared::staged(panel, warp_top(), 0));
      }
    }
    epilogue.run(tile);
  }
  epilogue.finish();
  await_staged();
}

// Each worker's thread gets its own epilogue from make().
template <typename Make>
__device__ __forceinline__ void run(const Problem& p, Make make) {
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / 32, 0);  // which shows the compiler that it is uniform
  if (threadIdx.x == 0) {
    for (int slot = 0; slot < kStages; ++slot) {
      Shared::full(slot).init(1);
      Shared::empty(slot).init(2 * kWarpgroupThreads / 32);
    }
    ptx::publish_shared();
  }
  ptx::sync_cluster();

  if (warp / 4 < kWorkers) {
    ptx::grow_registers<kWorkerRegisters>();
    auto epilogue = make();
    work(p, epilogue, warp / 4);
  } else {
    ptx::shrink_registers<kLoaderRegisters>();
    if (warp % 4 == 0 && ptx::elect()) load(p);
    __syncwarp();
  }
  ptx::meet_cluster();  // a block's barriers must outlast the other's arrivals at them
}

}  // namespace product

#define PRODUCT_KERNEL __cluster_dims__(2, 1, 1) __launch_bounds__(product::kThreads, 1)
