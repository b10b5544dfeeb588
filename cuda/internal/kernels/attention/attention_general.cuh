// Attention's products in FP32 arithmetic, for FP32 or BF16 tensors of any width and alignment. Operands come
// straight from global memory through L1, VECTOR elements at a time. attention.cuh describes the interface.
#pragma once

namespace attention {

constexpr int kThreads = kWarpgroupThreads, kVector = VECTOR;
static_assert(kWidth % kVector == 0);

// The four threads of a row take its vectors in turn, so a Sum's columns are not laid out as a fragment's.
constexpr int kOwnVectors = (kWidth / kVector + 3) / 4;
using Sum = float[(kOwnVectors * kVector + 1) / 2 * 4];

ATTENTION_INLINE int vector_column(int v) { return (4 * v + threadIdx.x % 4) * kVector; }
ATTENTION_INLINE constexpr int sum_index(int half, int v, int e) {
  return (v * kVector + e) / 2 * 4 + 2 * half + (v * kVector + e) % 2;
}

ATTENTION_INLINE float widen(float x) { return x; }
ATTENTION_INLINE float widen(BF16 x) { return __uint_as_float(unsigned{x} << 16); }
ATTENTION_INLINE void narrow(float* to, float x) { *to = x; }
ATTENTION_INLINE void narrow(BF16* to, float x) { *to = ptx::pack_bf16(x, 0); }

struct alignas(kVector * sizeof(Element)) Vector {
  Element elements[kVector];

  ATTENTION_INLINE static Vector at(const Element* from) { return *reinterpret_cast<const Vector*>(from); }
  ATTENTION_INLINE float operator[](int e) const { return widen(elements[e]); }
  ATTENTION_INLINE void add_dot(float& sum, Vector other) const {
#pragma unroll
    for (int e = 0; e < kVector; e++) sum = fmaf((*this)[e], other[e], sum);
  }
};

struct Tile {
  Rows rows;
  int first;

  ATTENTION_INLINE const Element* row(int r) const { return rows.at(first + r); }
};

struct Operand {
  Tile tile;
};

struct Weights {
  float values[kScores];

  ATTENTION_INLINE void set(const float (&fragment)[kScores]) {
#pragma unroll
    for (int i = 0; i < kScores; i++) values[i] = fragment[i];
  }
};

ATTENTION_INLINE void row_dots(float (&dots)[2], const Operand& a, Tile b) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int row = own_row() + 8 * half;
    dots[half] = 0;
#pragma unroll 4
    for (int c = 0; c < kWidth; c += kVector) {
      Vector::at(a.tile.row(row) + c).add_dot(dots[half], Vector::at(b.row(row) + c));
    }
  }
}

ATTENTION_INLINE void start_scores(float (&scores)[kScores], const Operand& a, Tile b) {
  clear(scores);
#pragma unroll 1
  for (int c = 0; c < kWidth; c += kVector) {
    const Vector left[2] = {Vector::at(a.tile.row(own_row()) + c), Vector::at(a.tile.row(own_row() + 8) + c)};
#pragma unroll
    for (int i = 0; i < kScores; i++) {
      left[half_of(i)].add_dot(scores[i], Vector::at(b.row(own_column() + column_of(i)) + c));
    }
  }
}

ATTENTION_INLINE void start_sum(Sum& sum, const Weights& weights, Tile b, bool add) {
  if (!add) clear(sum);
  // Indexing by r puts the weights in local memory, but unrolling would take long to compile.
#pragma unroll 1
  for (int r = 0; r < kTileRows; r++) {
    const int i = r / 8 * 4 + r % 2, owner = r % 8 / 2;
    const float weight[2] = {__shfl_sync(kWholeWarp, weights.values[i], owner, 4),
                             __shfl_sync(kWholeWarp, weights.values[i + 2], owner, 4)};
#pragma unroll
    for (int v = 0; v < kOwnVectors; v++) {
      const Vector right = Vector::at(b.row(r) + min(vector_column(v), kWidth - kVector));
#pragma unroll
      for (int j = 0; j < 2 * kVector; j++) {
        float& total = sum[sum_index(j % 2, v, j / 2)];
        total = fmaf(weight[j % 2], right[j / 2], total);
      }
    }
  }
}

ATTENTION_INLINE void store(Rows rows, WorkItem item, const Sum& sum, const float (&factors)[2]) {
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int token = item.first + own_row() + 8 * half;
#pragma unroll
    for (int v = 0; v < kOwnVectors; v++) {
      if (token >= rows.count || vector_column(v) >= kWidth) continue;
      Vector result;
#pragma unroll
      for (int e = 0; e < kVector; e++) narrow(&result.elements[e], sum[sum_index(half, v, e)] * factors[half]);
      *reinterpret_cast<Vector*>(rows.at(token) + vector_column(v)) = result;
    }
  }
}

struct Stage {
  Tile tiles[2];
  const RowStats* stats;

  ATTENTION_INLINE Tile tile(int i) const { return tiles[i]; }
  ATTENTION_INLINE float4 statistics(Statistic statistic, int j) const {
    return *reinterpret_cast<const float4*>(stats->values[statistic][j][threadIdx.x % 4]);
  }
};

template <class Pass>
struct Pipeline {
  const Problem& problem;
  WorkItem item;
  int stage = 0;

  ATTENTION_INLINE Tile resident(int i) const { return {problem.rows(Pass::resident(i), item), item.first}; }
  ATTENTION_INLINE void release_resident() {}
  ATTENTION_INLINE Stage next() {
    const Position at = Pass::position(problem, item, stage);
    const Stage current{
        {{problem.rows(Pass::streamed(0), at), at.first}, {problem.rows(Pass::streamed(1), at), at.first}},
        Pass::kByKeys ? problem.stats(at) : nullptr};
    stage++;
    return current;
  }
  ATTENTION_INLINE void release() {}
};

template <class Pass, class Body>
ATTENTION_INLINE void for_each_item(const Problem& problem, Body body) {
  Pipeline<Pass> pipeline{problem, Pass::block_item(problem)};
  body(pipeline.item, pipeline);
}

}  // namespace attention
