// dV = Pᵀ dOut and dK = dSᵀ Q / sqrt(D), with P and dS as in attention_dq.cu. Both are computed transposed, a key to
// a row, which makes them left factors as they stand.
#include "attention.cuh"

namespace attention {

using Pass = Walk<true, 2>;

// spread fills each column of a fragment with a figure of that column's query.
ATTENTION_INLINE void spread(float (&fragment)[kScores], const Stage& stage, Figure figure) {
#pragma unroll
  for (int i = 0; i < kScores; i += 4) {
    const float2 pair = stage.pair(figure, column_of(i));
    fragment[i] = fragment[i + 2] = pair.x;
    fragment[i + 1] = fragment[i + 3] = pair.y;
  }
}

ATTENTION_INLINE void key_gradients(const Problem& problem, Task task, Feed<Pass>& feed) {
  const Operand keys{feed.held(0)}, values{feed.held(1)};
  feed.release_held();

  Sum d_keys, d_values;
  Stage before;
  walk(Pass::steps(problem, task), [&](bool first) {
    const Stage stage = feed.next();
    float scores[kScores], d_scores[kScores], figures[kScores];
    start_scores(scores, keys, stage.tile(0));
    if (LATE == 2 && !first) {
      finish<1>(d_keys, d_values);
      feed.release(before);
    }
    start_scores(d_scores, values, stage.tile(1));
    if (!RELOAD) spread(figures, stage, kLogSum);
    finish<1>(scores);
    if (LATE == 1 && !first) feed.release(before);
    if (first) Pass::mask(scores, task);
    if (RELOAD) spread(figures, stage, kLogSum);
#pragma unroll
    for (int i = 0; i < kScores; i++) scores[i] = ptx::exp2(fmaf(scores[i], exponent_scale(), -figures[i]));
    Weights weights, d_weights;
#if EARLY
    weights.set(scores);
    if (EARLY == 2) spread(figures, stage, kExpected);
    start_sum(d_values, weights, stage.tile(1), !first);
    finish<1>(d_scores);
#else
    complete(scores);
    finish<0>(d_scores);
#endif
    if (EARLY != 2) spread(figures, stage, kExpected);
#pragma unroll
    for (int i = 0; i < kScores; i++) d_scores[i] = scores[i] * (d_scores[i] - figures[i]);
    d_weights.set(d_scores);
#if !EARLY
    weights.set(scores);
    start_sum(d_values, weights, stage.tile(1), !first);
#endif
    start_sum(d_keys, d_weights, stage.tile(0), !first);
#if LATE
    before = stage;
#else
    finish<0>(d_keys, d_values);
    feed.release(stage);
#endif
  });
#if LATE
  finish<0>(d_keys, d_values);
  feed.release(before);
#endif
  keep_until_here(keys, values);

  store(problem.gradient(kValues, task), task, d_values, {1, 1});
  store(problem.gradient(kKeys, task), task, d_keys, {score_scale(), score_scale()});
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) attention_dkv(ATTENTION_PARAMETERS) {
  const Problem problem{ATTENTION_ARGUMENTS};
  for_each_task<Pass>(problem, [&](Task task, Feed<Pass>& feed) { key_gradients(problem, task, feed); });
}

}  // namespace attention
