// The arguments of attention, and where each head's tensors lie. backend.Attention defines them.
#pragma once

#include "attention/attention_fragment.cuh"

struct Control;
struct TargetArgs;

namespace attention {

// Modes are known at compile time, so that none pays for another.
constexpr bool kCausal = CAUSAL, kLengths = LENGTHS;
constexpr bool kSquare = SQUARE;        // as many keys as queries
constexpr bool kPacked = PACKED;        // Q, K and V are the thirds of one tensor, and so are their gradients
constexpr int kHeadGroup = HEAD_GROUP;  // the query heads that share a key-value head

enum Source { kQueries, kKeys, kValues, kOut, kDOut };

// RowStats is what the gradient needs to know of 64 queries: log2 of each softmax's denominator, and delta, which is
// dOut · Out. The padding after the last query has an infinite denominator, and so no weight.
enum Statistic { kLogSum, kDelta };
struct RowStats {
  // Of each 16 queries, the 4 in one thread's columns lie together.
  alignas(16) float values[2][kTileRows / 16][4][4];

  ATTENTION_INLINE float& at(Statistic statistic, int query) {
    return values[statistic][query / 16][query / 2 % 4][query / 8 % 2 * 2 + query % 2];
  }
};

// Position is where a tile starts. A tile of keys or values counts key-value heads, and any other query heads.
struct Position {
  int sequence, head, first;
};

// WorkItem is the tile whose results a warpgroup computes.
struct WorkItem : Position {
  int length;  // of its sequence, in keys
};

// Rows is one head's vectors in one sequence.
struct Rows {
  Element* start;
  long long stride;
  int count;

  // at gives the last row for any beyond it, so that padding can be read.
  ATTENTION_INLINE Element* at(int token) const { return start + min(token, count - 1) * stride; }
};

// Columns is a part of a tensor, with the elements from one row to the next.
struct Columns {
  Element* start;
  long long stride;
};

struct QKV {
  Columns q, k, v;

  ATTENTION_INLINE Columns of(Source source) const {
    return kPacked || source == kQueries ? q : source == kKeys ? k : v;
  }
};

// CastArgs is for attention_cast.cuh.
struct CastArgs {
  void *codes, *transposed_codes;
  const TargetArgs* targets;
  float* partials;
  Control* control;
};

ATTENTION_INLINE int tiles_of(int tokens) { return (tokens + kTileRows - 1) / kTileRows; }

// Problem is the arguments of every pass, which ATTENTION_PARAMETERS lists again because launches take no structs.
struct Problem {
  QKV inputs, gradients;
  Element *out, *d_out;
  float* log_sums;
  RowStats* row_stats;
  const int* lengths;
  const void* maps;  // by Source, for Hopper's copy engine
  int batch, heads, queries, unequal_keys;
  CastArgs cast;

  ATTENTION_INLINE int keys() const { return kSquare ? queries : unequal_keys; }
  ATTENTION_INLINE int length(int sequence) const {
    return kLengths ? min(max(__ldg(lengths + sequence), 1), keys()) : keys();
  }

  ATTENTION_INLINE long long head_index(Position at) const { return 1ll * at.sequence * heads + at.head; }
  ATTENTION_INLINE float* log_sums_of(Position at) const { return log_sums + head_index(at) * queries; }
  ATTENTION_INLINE RowStats* stats(Position at) const {
    return row_stats + head_index(at) * tiles_of(queries) + unsigned(at.first) / kTileRows;
  }

  // base is the source from whose start another's columns count. Packed ones share a pointer and a tensor map.
  ATTENTION_INLINE static constexpr Source base(Source source) { return kPacked && source < kOut ? kQueries : source; }
  ATTENTION_INLINE int column(Source source, Position at) const {
    return ((source - base(source)) * heads + at.head) * kWidth;
  }

  ATTENTION_INLINE Rows rows(Source source, Position at) const {
    return rows_in(source == kOut ? out : source == kDOut ? d_out : inputs.of(source).start, inputs, source, at);
  }
  // result is Out, or the gradient of any other source.
  ATTENTION_INLINE Rows result(Source source, Position at) const {
    return rows_in(source == kOut ? out : gradients.of(source).start, gradients, source, at);
  }
  ATTENTION_INLINE Rows rows_in(Element* start, const QKV& qkv, Source source, Position at) const {
    const long long stride =
        kPacked || source >= kOut ? (source < kOut ? 3 : 1) * heads * kWidth : qkv.of(source).stride;
    const int tokens = source == kKeys || source == kValues ? keys() : queries;
    return {start + 1ll * at.sequence * tokens * stride + column(source, at), stride, tokens};
  }
};

#define ATTENTION_PARAMETERS                                                                                         \
  Element *q, long long q_stride, Element *k, long long k_stride, Element *v, long long v_stride, Element *dq,       \
      long long dq_stride, Element *dk, long long dk_stride, Element *dv, long long dv_stride, Element *out,         \
      Element *d_out, float *log_sums, RowStats *row_stats, const int *lengths, const void *maps, int batch,         \
      int heads, int queries, int keys, void *codes, void *transposed_codes, const TargetArgs *__restrict__ targets, \
      float *partials, Control *control
#define ATTENTION_ARGUMENTS                                                                                            \
  q, q_stride, k, k_stride, v, v_stride, dq, dq_stride, dk, dk_stride, dv, dv_stride, out, d_out, log_sums, row_stats, \
      lengths, maps, batch, heads, queries, keys, codes, transposed_codes, targets, partials, control

}  // namespace attention
