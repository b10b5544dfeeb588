// Where the tiles of product.cuh lie: in the result, and in shared memory.
//
// A tile is two panels of 128 x 64, PANEL_STEP columns apart. That is 64, or half of a row where an epilogue reads both
// halves, as a gate does. The two blocks of a cluster take tiles one below the other, and so share B.
#pragma once
#include "common/staged.cuh"
#include "common/tile.cuh"
#include "ptx/tma.cuh"

namespace product {

constexpr int kStages = 4, kWorkers = 3, kWarpgroupThreads = 128;
constexpr int kPanels = 2, kPanelCols = kTile / kPanels, kWarpRows = kTile / 4;

// A row in shared memory is 128 terms of a factor, or a row of a panel in BF16.
constexpr int kRowBytes = 128, kTileBytes = kTile * kRowBytes;

struct Tile {
  Size top, left;

  __device__ Size column(int panel) const { return left + panel * PANEL_STEP; }
};

// Clusters take turns through the tiles: down a band of BAND pairs of them, then across, and then the next band. So
// those that run together share their factors in L2.
struct Tiles {
  unsigned down, across;

  __device__ Tiles(Size rows, Size cols)
      : down((rows + 2 * kTile - 1) / (2 * kTile)), across((cols + kTile - 1) / kTile) {}

  // These count only the block's own tiles.
  __device__ bool has(unsigned number) const { return turn_of(number) < down * across; }

  __device__ Tile at(unsigned number) const {
    const unsigned first = turn_of(number) / (BAND * across) * BAND, height = min(BAND, down - first);
    const unsigned turn = turn_of(number) - first * across;
    return {((first + turn % height) * 2 + blockIdx.x % 2) * kTile,
            turn / height * (PANEL_STEP == kPanelCols ? kTile : kPanelCols)};
  }

 private:
  __device__ static unsigned turn_of(unsigned number) { return blockIdx.x / 2 + number * (gridDim.x / 2); }
};

// A stage is 128 terms of a tile's A and then its B. Each worker has a place for its finished tile, and two for biases.
struct Shared {
  static constexpr int kStageBytes = 2 * kTileBytes, kStagedAt = kStages * kStageBytes;
  static constexpr int kBiasesAt = kStagedAt + kWorkers * kPanels * kTileBytes,
                       kBarriersAt = kBiasesAt + kWorkers * 4 * kTile;
  static_assert(kBarriersAt + 16 * kStages <= SHARED_BYTES);

  __device__ static int worker() { return threadIdx.x / kWarpgroupThreads; }

  __device__ static unsigned stage(int slot) { return ptx::dynamic_shared() + slot * kStageBytes; }
  __device__ static ptx::Barrier full(int slot) { return {ptx::dynamic_shared() + kBarriersAt + 16 * slot}; }
  __device__ static ptx::Barrier empty(int slot) { return {full(slot).address + 8}; }

  __device__ static unsigned short* biases(unsigned parity) {
    return generic<unsigned short>(ptx::dynamic_shared() + kBiasesAt) + (2 * worker() + parity) * kTile;
  }

  // Locates the 8 elements of the worker's tile from (row, col) on, under the copy engine's swizzle.
  __device__ static unsigned staged(int panel, unsigned row, unsigned col) {
    // In this form, the 8 rows of a patch need one register for their addresses.
    const unsigned top =
        ptx::dynamic_shared() + kStagedAt + (worker() * kPanels + panel) * kTileBytes + row / 8 * 8 * kRowBytes;
    return (top + col / kRun * 16 ^ row % 8 * 16) + row % 8 * kRowBytes;
  }

  template <typename T>
  __device__ static T* generic(unsigned address) {
    return static_cast<T*>(__cvta_shared_to_generic(address));
  }
};

}  // namespace product
