// BF16 tiles in shared memory and fragments in registers, which both kinds of tensor core read alike.
#pragma once

namespace attention {

// A tile may be wider than a head. Whatever fills the rest reaches only columns of a Sum that are never stored.
constexpr int kTileWidth = TILE_WIDTH;
static_assert(sizeof(Element) == 2 && kWidth % 16 == 0 && kWidth <= kTileWidth);
static_assert(kTileWidth == 32 || kTileWidth % 64 == 0);

constexpr int kPanelWidth = kTileWidth < 64 ? kTileWidth : 64, kRowBytes = 2 * kPanelWidth;
constexpr int kPanelBytes = kTileRows * kRowBytes, kTileBytes = 2 * kTileRows * kTileWidth;
constexpr int kStatsBytes = sizeof(RowStats);
constexpr bool kResidentInRegisters = RESIDENT_IN_REGISTERS;

using Sum = float[kTileWidth / 2];

// Tile is a matrix in shared memory, cut into panels of up to 64 columns. The 16-byte chunks of each row are permuted
// as by the copy engine's swizzle, so that a column of chunks meets no bank twice.
struct Tile {
  unsigned address;

  // chunk locates the 8 elements from (row, column) on.
  ATTENTION_INLINE unsigned chunk(int row, int column) const {
    const unsigned swizzle = row * kRowBytes >> 3 & (kRowBytes - 16);
    return address + column / kPanelWidth * kPanelBytes + row * kRowBytes + (2 * (column % kPanelWidth) ^ swizzle);
  }

  // fragment is the thread's address for moving 16 columns of the warp's 16 rows, as a left factor.
  ATTENTION_INLINE unsigned fragment(int column) const {
    return chunk(warp_row() + lane() % 16, column + lane() / 16 * 8);
  }
  ATTENTION_INLINE void load_fragment(unsigned* to, int column) const { ptx::load_matrices(to, fragment(column)); }
};

struct Operand {
  Tile tile;
  unsigned pairs[kWidth / 4];  // only with kResidentInRegisters

  ATTENTION_INLINE explicit Operand(Tile resident) : tile(resident) {
    if constexpr (kResidentInRegisters) {
#pragma unroll
      for (int column = 0; column < kWidth; column += 16) tile.load_fragment(pairs + column / 4, column);
    }
  }

  ATTENTION_INLINE void fragment(unsigned (&to)[4], int column) const {
    if constexpr (kResidentInRegisters) {
#pragma unroll
      for (int i = 0; i < 4; i++) to[i] = pairs[column / 4 + i];
    } else {
      tile.load_fragment(to, column);
    }
  }
};

// Weights relies on a product's result having the layout of a left factor, two columns to a register.
struct Weights {
  unsigned pairs[kScores / 2];

  ATTENTION_INLINE void set(const float (&fragment)[kScores]) {
#pragma unroll
    for (int i = 0; i < kScores / 2; i++) pairs[i] = ptx::pack_bf16(fragment[2 * i], fragment[2 * i + 1]);
  }
};

// row_dots takes the diagonal of a bᵀ over the warp's rows, for which tensor cores need no unpacking.
ATTENTION_INLINE void row_dots(float (&dots)[2], const Operand& a, Tile b) {
  float products[2][4] = {};
#pragma unroll
  for (int column = 0; column < kWidth; column += 16) {
    unsigned left[4], right[4];
    a.fragment(left, column);
    b.load_fragment(right, column);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const unsigned eight_rows[2] = {right[half], right[half + 2]};
      ptx::mma(products[half], left, eight_rows);
    }
  }
  const int row = lane() / 4;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    dots[half] = __shfl_sync(kWholeWarp, row % 2 ? products[half][2 * half + 1] : products[half][2 * half], row / 2, 4);
  }
}

// transpose_in_row swaps word j of a row's thread i with word i of its thread j.
ATTENTION_INLINE void transpose_in_row(unsigned (&words)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; bit++) {
    const bool upper = threadIdx.x & bit;
#pragma unroll
    for (int j = 0; j < 4; j++) {
      if (j & bit) continue;
      const unsigned received = __shfl_xor_sync(kWholeWarp, upper ? words[j] : words[j + bit], bit);
      words[j] = upper ? received : words[j];
      words[j + bit] = upper ? words[j + bit] : received;
    }
  }
}

// store writes 16 bytes a thread, which fills whole sectors without a trip through shared memory.
ATTENTION_INLINE void store(Rows rows, WorkItem item, const Sum& sum, const float (&factors)[2]) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int token = item.first + own_row() + 8 * half;
    uint4* chunks = reinterpret_cast<uint4*>(rows.at(token)) + threadIdx.x % 4;
#pragma unroll
    for (int chunk = 0; chunk < kWidth / 8; chunk += 4) {
      unsigned words[4];
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const int i = 4 * (chunk + j) + 2 * half;
        words[j] = ptx::pack_bf16(sum[i] * factors[half], sum[i + 1] * factors[half]);
      }
      transpose_in_row(words);
      ptx::store_if(token < rows.count && (kWidth % 32 == 0 || chunk + threadIdx.x % 4 < kWidth / 8), chunks + chunk,
                    words);
    }
  }
}

// Stage is a slot of shared memory: two tiles and, when keys are resident, the RowStats of the queries in them.
struct Stage {
  unsigned tiles, stats;

  ATTENTION_INLINE Tile tile(int i) const { return {tiles + i * kTileBytes}; }
  ATTENTION_INLINE float4 statistics(Statistic statistic, int j) const {
    return ptx::load_shared(stats + sizeof(float4) * (threadIdx.x % 4) +
                            sizeof(float) * (statistic * kTileRows + 16 * j));
  }
};

}  // namespace attention
