// dV = Pᵀ dOut and dK = dSᵀ Q / sqrt(D), with P and dS as in attention_dq.cu. Both are computed transposed, a key to
// a row, which makes them left factors as they stand. Both sum over the query heads of a group.
#include "attention/attention.cuh"

namespace attention {

using Pass = Schedule<true, 2>;

// spread fills each column of a fragment with a statistic of that column's query.
ATTENTION_INLINE void spread(float (&fragment)[kScores], const Stage& stage, Statistic statistic) {
#pragma unroll
  for (int j = 0; j < kScores / 8; j++) {
    const float4 four = stage.statistics(statistic, j);
    const float values[8] = {four.x, four.y, four.x, four.y, four.z, four.w, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 8; i++) fragment[8 * j + i] = values[i];
  }
}

// zero_hidden_keys replaces whatever the rows past the sequence's length have summed.
ATTENTION_INLINE void zero_hidden_keys(WorkItem item, Sum& sum) {
#pragma unroll
  for (int i = 0; i < sizeof(Sum) / sizeof(float); i++) {
    if (item.first + own_row() + 8 * half_of(i) >= item.length) sum[i] = 0;
  }
}

ATTENTION_INLINE void key_gradients(const Problem& problem, WorkItem item, Pipeline<Pass>& pipeline) {
  const Operand keys{pipeline.resident(0)}, values{pipeline.resident(1)};
  pipeline.release_resident();
  if (Pass::hidden(item)) {
    const Sum zeros = {};
    write(problem, item, pipeline, {kKeys, zeros, {1, 1}}, Result{kValues, zeros, {1, 1}});
    return;
  }

  Sum d_keys, d_values;
  Pass::for_each_step(problem, item, [&](Step step) {
    const Stage stage = pipeline.next();
    float scores[kScores], d_scores[kScores], log_sums[kScores], deltas[kScores];
    spread(log_sums, stage, kLogSum);  // now, or the loads would queue behind the products for shared memory
    start_scores(scores, keys, stage.tile(0));
    if (!step.first) {
      finish<1>(d_keys, d_values);
      pipeline.release();
    }
    start_scores(d_scores, values, stage.tile(1));
    finish<1>(scores);
    Pass::mask(problem, item, step, scores);
#pragma unroll
    for (int i = 0; i < kScores; i++) scores[i] = ptx::exp2(fmaf(scores[i], exponent_scale(), -log_sums[i]));
    Weights weights, d_weights;
    weights.set(scores);
    spread(deltas, stage, kDelta);
    start_sum(d_values, weights, stage.tile(1), !step.first);

    finish<1>(d_scores);
#pragma unroll
    for (int i = 0; i < kScores; i++) d_scores[i] = scores[i] * (d_scores[i] - deltas[i]);
    d_weights.set(d_scores);
    start_sum(d_keys, d_weights, stage.tile(0), !step.first);
  });
  finish<0>(d_keys, d_values);
  pipeline.release();
  keep_until_here(keys, values);

  if (kLengths) zero_hidden_keys(item, d_keys), zero_hidden_keys(item, d_values);
  write(problem, item, pipeline, {kKeys, d_keys, {score_scale(), score_scale()}}, Result{kValues, d_values, {1, 1}});
}

extern "C" __global__ void __launch_bounds__(kThreads, 1) attention_dkv(ATTENTION_PARAMETERS) {
  const Problem problem{ATTENTION_ARGUMENTS};
  for_each_item<Pass>(problem,
                      [&](WorkItem item, Pipeline<Pass>& pipeline) { key_gradients(problem, item, pipeline); });
}

}  // namespace attention
