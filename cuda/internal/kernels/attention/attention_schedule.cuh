// Which tiles a work item meets, in what order, and which of their scores are masked.
#pragma once

#include "attention/attention_problem.cuh"

namespace attention {

// Step is one turn of an item's loop. Its flags are constants wherever the loop's body is inlined.
struct Step {
  int index;
  bool first;
  bool masked;  // whether it may meet the diagonal or the end of the sequence
};

// Schedule describes a pass. An item of queries goes from the last keys that it sees back to the first. An item of keys
// goes from the first queries that see it on to the last, and takes each tile from every head of its group in turn.
// So masked steps come first, and all the items of a head end on the same step.
template <bool kKeysResident, int kResidentTiles>
struct Schedule {
  static constexpr bool kByKeys = kKeysResident;
  static constexpr int kResident = kResidentTiles, kResults = kByKeys ? 2 : 1;
  static constexpr int kStepsPerTile = kByKeys ? kHeadGroup : 1;
  // A cache shifts the diagonal, which then crosses two tiles.
  static constexpr bool kShifted = kCausal && !kSquare;

  ATTENTION_INLINE static constexpr Source resident(int i) {
    return kByKeys ? (i == 0 ? kKeys : kValues) : (i == 0 ? kQueries : i == 1 ? kDOut : kOut);
  }
  ATTENTION_INLINE static constexpr Source streamed(int i) {
    return kByKeys ? (i == 0 ? kQueries : kDOut) : (i == 0 ? kKeys : kValues);
  }

  ATTENTION_INLINE static int heads(const Problem& problem) { return problem.heads / kStepsPerTile; }
  ATTENTION_INLINE static int items_per_head(const Problem& problem) {
    return tiles_of(kByKeys ? problem.keys() : problem.queries);
  }

  // item returns a head's items by rank, the longest first.
  ATTENTION_INLINE static WorkItem item(const Problem& problem, unsigned head_index, int rank) {
    const int place = kByKeys ? rank : items_per_head(problem) - 1 - rank;
    const int sequence = head_index / heads(problem), head = head_index % heads(problem);
    return {{sequence, head, place * kTileRows}, problem.length(sequence)};
  }
  ATTENTION_INLINE static WorkItem block_item(const Problem& problem) {
    return item(problem, blockIdx.x / items_per_head(problem), blockIdx.x % items_per_head(problem));
  }

  // later returns the item of the same head that many ranks on.
  ATTENTION_INLINE static WorkItem later(WorkItem item, int ranks) {
    item.first += (kByKeys ? ranks : -ranks) * kTileRows;
    return item;
  }

  // shift is how far beyond its own index a query sees under a causal mask.
  ATTENTION_INLINE static int shift(const Problem& problem, WorkItem item) {
    return kShifted ? max(0, item.length - problem.queries) : 0;
  }

  // first_token is where the first step's tiles start.
  ATTENTION_INLINE static int first_token(const Problem& problem, WorkItem item) {
    if (kCausal && kSquare && (kByKeys || !kLengths)) return item.first;
    int token = kByKeys ? 0 : item.length - 1;
    if (kCausal && kByKeys) token = max(token, item.first - shift(problem, item));
    if (kCausal && !kByKeys) token = min(token, item.first + kTileRows - 1 + shift(problem, item));
    return unsigned(token) / kTileRows * kTileRows;
  }

  // hidden is true of an item of keys that no query sees. It takes no step.
  ATTENTION_INLINE static bool hidden(WorkItem item) { return kByKeys && kLengths && item.first >= item.length; }

  ATTENTION_INLINE static int steps(const Problem& problem, WorkItem item) {
    if (hidden(item)) return 0;
    const int tile = unsigned(first_token(problem, item)) / kTileRows;
    return kByKeys ? (tiles_of(problem.queries) - tile) * kStepsPerTile : tile + 1;
  }

  // steps_saved is how many fewer steps than item the one that many ranks on takes.
  ATTENTION_INLINE static int steps_saved(const Problem& problem, WorkItem item, int ranks) {
    if (kCausal && kSquare && !kLengths) return ranks * kStepsPerTile;
    return steps(problem, item) - steps(problem, later(item, ranks));
  }

  // position locates the tiles that stream in at a step.
  ATTENTION_INLINE static Position position(const Problem& problem, WorkItem item, int step) {
    const int first = first_token(problem, item);
    if (!kByKeys) return {item.sequence, item.head / kHeadGroup, first - step * kTileRows};
    return {item.sequence, item.head * kHeadGroup + step % kHeadGroup, first + step / kHeadGroup * kTileRows};
  }

  // diagonal is the column of a step's scores in which the causal mask's edge meets their first row.
  ATTENTION_INLINE static int diagonal(const Problem& problem, WorkItem item, int step) {
    return item.first - position(problem, item, step).first + (kByKeys ? -1 : 1) * shift(problem, item);
  }

  ATTENTION_INLINE static bool meets_diagonal(const Problem& problem, WorkItem item, int step) {
    return (kByKeys ? -1 : 1) * diagonal(problem, item, step) < kTileRows - 1;
  }

  // for_each_step calls body(step). The first step and the masked ones get code of their own.
  template <class Body>
  ATTENTION_INLINE static void for_each_step(const Problem& problem, WorkItem item, Body body) {
    body(Step{0, true, true});
    const int count = steps(problem, item);
    int left = count - 1;
    if constexpr (kShifted || (kCausal && kStepsPerTile > 1)) {
#pragma unroll 1
      for (; left > 0 && meets_diagonal(problem, item, count - left); left--) {
        body(Step{count - left, false, true});
      }
    }
#pragma unroll 1
    for (; left > 0; left--) body(Step{count - left, false, false});
  }

  // mask gives no weight to the keys that a query does not see. Where keys are rows, those past the sequence's length
  // need no mask: they reach no other row.
  ATTENTION_INLINE static void mask(const Problem& problem, WorkItem item, Step step, float (&scores)[kScores]) {
    if (kCausal && step.masked) {
      const int edge = own_row() - own_column() + diagonal(problem, item, step.index);
#pragma unroll
      for (int i = 0; i < kScores; i++) {
        const int offset = column_of(i) - 8 * half_of(i);
        if (kByKeys ? offset < edge : offset > edge) scores[i] = -infinity();
      }
    }
    if (!kByKeys && (kLengths || !kCausal) && step.first) fill_past_length(problem, item, scores, -infinity());
  }

  // fill_past_length overwrites the first step's columns for the keys from the sequence's length on.
  ATTENTION_INLINE static void fill_past_length(const Problem& problem, WorkItem item, float (&fragment)[kScores],
                                                float value) {
    const int end = item.length - first_token(problem, item) - own_column();
#pragma unroll
    for (int i = 0; i < kScores; i++) {
      if (column_of(i) >= end) fragment[i] = value;
    }
  }
};

}  // namespace attention
