// dV = Pᵀ dOut and dK = dSᵀ Q / sqrt(D), with P and dS as in attention_dq.cu. Both are computed transposed, a key to
// a row, which makes them left factors as they stand.
#include "attention/attention.cuh"

namespace attention {

using Pass = Walk<true, 2>;

// spread fills each column of a fragment with a figure of that column's query.
ATTENTION_INLINE void spread(float (&fragment)[kScores], const Stage& stage, Figure figure) {
#pragma unroll
  for (int j = 0; j < kScores / 8; j++) {
    const float4 four = stage.figures(figure, j);
    const float values[8] = {four.x, four.y, four.x, four.y, four.z, four.w, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 8; i++) fragment[8 * j + i] = values[i];
  }
}

ATTENTION_INLINE void key_gradients(const Problem& problem, Task task, Feed<Pass>& feed) {
  const Operand keys{feed.held(0)}, values{feed.held(1)};
  feed.release_held();

  Sum d_keys, d_values;
  Pass::for_each_step(problem, task, [&](bool first) {
    const Stage stage = feed.next();
    float scores[kScores], d_scores[kScores], log_sums[kScores], expected[kScores];
    spread(log_sums, stage, kLogSum);  // now, or the loads would queue behind the products for shared memory
    start_scores(scores, keys, stage.tile(0));
    if (!first) {
      finish<1>(d_keys, d_values);
      feed.release();
    }
    start_scores(d_scores, values, stage.tile(1));
    finish<1>(scores);
    if (first) Pass::mask(scores);
#pragma unroll
    for (int i = 0; i < kScores; i++) scores[i] = ptx::exp2(fmaf(scores[i], exponent_scale(), -log_sums[i]));
    Weights weights, d_weights;
    weights.set(scores);
    spread(expected, stage, kExpected);
    start_sum(d_values, weights, stage.tile(1), !first);

    finish<1>(d_scores);
#pragma unroll
    for (int i = 0; i < kScores; i++) d_scores[i] = scores[i] * (d_scores[i] - expected[i]);
    d_weights.set(d_scores);
    start_sum(d_keys, d_weights, stage.tile(0), !first);
  });
  finish<0>(d_keys, d_values);
  feed.release();
  keep_until_here(keys, values);

  store(problem.gradient(kValues, task), task, d_values, {1, 1});
  store(problem.gradient(kKeys, task), task, d_keys, {score_scale(), score_scale()});
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) attention_dkv(ATTENTION_PARAMETERS) {
  const Problem problem{ATTENTION_ARGUMENTS};
  for_each_task<Pass>(problem, [&](Task task, Feed<Pass>& feed) { key_gradients(problem, task, feed); });
}

}  // namespace attention
